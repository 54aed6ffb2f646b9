SELECT id, event_id, trigger AS "trigger: Trigger", flow_id, run_id, requested_at, finished_at, NULL::text AS waits_for,
    runs, keys_deleted, rows_deleted, patterns_scanned, patterns_empty, duration_ms, errors
FROM cleanups
WHERE $1::bigint[] IS NULL OR id = ANY($1)
ORDER BY id DESC LIMIT $2 OFFSET $3
