WITH finished AS (
    UPDATE cleanups
    SET finished_at = done.finished_at, runs = done.runs, keys_deleted = redis_keys_deleted, rows_deleted = database_entries_deleted,
        patterns_scanned = done.patterns_scanned, patterns_empty = done.patterns_empty, duration_ms = done.duration_ms, errors = done.errors
    FROM jsonb_to_recordset($1) AS done (id bigint, finished_at timestamptz, runs bigint, redis_keys_deleted bigint,
        database_entries_deleted bigint, patterns_scanned bigint, patterns_empty bigint, duration_ms bigint, errors text[])
    WHERE cleanups.id = done.id
    RETURNING run
)
UPDATE runs SET is_awaited = false
WHERE key = ANY(ARRAY(SELECT key FROM runs WHERE key = ANY(ARRAY(TABLE finished)) ORDER BY key FOR UPDATE))
