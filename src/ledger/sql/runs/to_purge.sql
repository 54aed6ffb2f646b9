SELECT key FROM (
    SELECT key, keys FROM runs
    WHERE closed_at IS NOT NULL AND purged_at IS NULL
        AND ($1::bigint[] IS NULL OR cleanup = ANY($1) OR key IN (SELECT key FROM awaited WHERE request = ANY($1)))
        AND (SELECT pg_try_advisory_xact_lock(hashtextextended(current_schema() || ' purge', 0)))
    ORDER BY closed_at LIMIT 5000
) AS oldest
ORDER BY keys LIMIT 500
