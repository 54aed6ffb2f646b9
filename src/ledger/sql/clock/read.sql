-- $1 is `flows.finish_grace` in seconds.
SELECT passed AS "passed!",
    EXISTS (SELECT FROM cleanups WHERE finished_at IS NULL AND started_at IS NULL) OR EXISTS (TABLE active_cleanups) AS "has_cleanups!",
    greatest(
        (SELECT max(requested_at) FROM cleanups WHERE finished_at IS NULL AND started_at IS NULL),
        (SELECT max(due) FROM (
            SELECT coalesce(completed_at, active_at + make_interval(secs => $1)) AS due FROM closable_runs
        ) AS closable WHERE due <= now())
    ) AS cleanups_wait_for,
    (SELECT max(deadline) FROM commands WHERE deadline <= now()) AS commands_wait_for
FROM clock
