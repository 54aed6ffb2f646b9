SELECT passed AS "passed!",
    EXISTS (SELECT FROM cleanups WHERE finished_at IS NULL) AS "pending!",
    EXISTS (SELECT FROM cleanups WHERE finished_at IS NULL AND started_at IS NULL)
        OR EXISTS (SELECT FROM awaited WHERE closed_at IS NULL AND (completed_at IS NOT NULL OR expected IS NULL)) AS "urgent!",
    EXISTS (SELECT FROM commands WHERE deadline <= now()) AS "has_overdue_commands!"
FROM clock
