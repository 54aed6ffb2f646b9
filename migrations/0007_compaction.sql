-- Small tables are compacted while a long transaction keeps vacuum from them: see src/housekeeping/compaction.rs.

-- The transactions that held vacuum back at the last look, by their virtual ids.
ALTER TABLE state
    ADD open_transactions      text[] NOT NULL DEFAULT '{}',
    ADD transactions_looked_at timestamptz NOT NULL DEFAULT now();

-- Lets a role that may delete a table's rows truncate it, which workers have no right of their own to do.
SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true);
CREATE FUNCTION truncate_table(table_name text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    target text := format('%I.%I', current_schema(), table_name);
BEGIN
    IF NOT has_table_privilege(session_user, target, 'DELETE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s may not delete from %s', session_user, target);
    END IF;
    EXECUTE format('TRUNCATE ONLY %s', target);
END
$$;
