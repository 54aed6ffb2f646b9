-- The tables whose rows are mostly dead, and which none of the transactions in $1 uses.
SELECT name AS "name!" FROM compactable_tables() AS name
WHERE pg_stat_get_dead_tuples(name::regclass) > greatest(pg_stat_get_live_tuples(name::regclass), $2)
    AND pg_table_size(name::regclass) <= $3
    AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = name::regclass AND virtualtransaction = ANY($1))
