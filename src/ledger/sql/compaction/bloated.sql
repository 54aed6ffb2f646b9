-- Those of the tables in $1 whose rows are mostly dead, and which none of the transactions in $2 uses.
-- Triggers, foreign keys, row security and subscribers would take a compaction for a change.
SELECT name AS "name!" FROM unnest($1::text[]) AS name JOIN pg_class ON pg_class.oid = name::regclass
WHERE pg_stat_get_dead_tuples(pg_class.oid) > greatest(pg_stat_get_live_tuples(pg_class.oid), $3)
    AND pg_table_size(pg_class.oid) <= $4
    AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = pg_class.oid AND virtualtransaction = ANY($2))
    AND NOT relhastriggers AND NOT relrowsecurity
    AND NOT EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = current_schema() AND tablename = name)
