SELECT id, abort, run IS NULL AS "is_for_whole_flow!", requested_at, started_at IS NOT NULL AS "is_started!",
    (SELECT key FROM awaited WHERE request = cleanups.id AND closed_at IS NULL LIMIT 1) AS open_run
FROM cleanups WHERE id = ANY($1) AND finished_at IS NULL
