-- Leaves out the runs that must wait, since there may be any number of them.
SELECT key AS "key!", request AS "request!", abort AS "abort!" FROM (
    SELECT * FROM closable_runs
    WHERE ($1::bigint[] IS NULL OR request = ANY($1))
        AND (abort OR completed_at <= $2 OR completed_at IS NULL AND expected IS NULL AND active_at <= $3)
    LIMIT 5000
) AS due
ORDER BY (tally->>'height')::int NULLS FIRST LIMIT 500
