SELECT count(*) AS "open_runs!", count(*) FILTER (WHERE stalled_at >= active_at) AS "stalled_runs!",
    (SELECT count(*) FROM dead_letters) AS "dead_letters!",
    (SELECT count(*) FROM cleanups WHERE finished_at IS NULL) AS "pending_cleanups!"
FROM runs WHERE completed_at IS NULL AND closed_at IS NULL
