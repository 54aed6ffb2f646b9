-- Small tables are compacted while a long transaction keeps vacuum from them: see src/housekeeping/compaction.rs.

-- The transactions that held vacuum back at the last look, by their virtual ids.
ALTER TABLE state
    ADD open_transactions      text[] NOT NULL DEFAULT '{}',
    ADD transactions_looked_at timestamptz NOT NULL DEFAULT now();

-- The tables whose rows keep changing, and hold no bodies. Triggers, foreign keys, row security and
-- subscribers would take a compaction for a change, so a table that has been given any is left out.
CREATE FUNCTION compactable_tables() RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT name
    FROM unnest('{lanes,unacknowledged,ticks,workers,state,tallies,runs,cleanups,commands,slots,memory,failures}'::text[]) AS name
        JOIN pg_class ON pg_class.oid = name::regclass
    WHERE NOT relhastriggers AND NOT relrowsecurity
        AND NOT EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = current_schema() AND tablename = name)
$$;

-- Lets a role that may delete such a table's rows truncate it, which workers have no right of their own to do.
SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true);
CREATE FUNCTION truncate_table(table_name text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    target text := format('%I.%I', current_schema(), table_name);
BEGIN
    IF table_name NOT IN (SELECT compactable_tables()) OR NOT has_table_privilege(session_user, target, 'DELETE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s may not truncate %s', session_user, target);
    END IF;
    EXECUTE format('TRUNCATE ONLY %s', target);
END
$$;
