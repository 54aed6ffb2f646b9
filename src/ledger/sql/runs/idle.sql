-- Runs that have been idle for $1 seconds by the ticks. A subflow goes with its parent, unless that
-- is endless. An endless run stays while it has a slot that has yet to expire, or an open subflow.
SELECT key
FROM runs
WHERE closed_at IS NULL AND active_at <= (SELECT passed FROM clock) - make_interval(secs => $1)
    AND (parent IS NULL OR parent_run_id = 'default' AND (SELECT expected IS NULL FROM runs AS above WHERE above.key = runs.parent))
    AND (run_id <> 'default' OR expected IS NOT NULL
        OR NOT EXISTS (SELECT FROM slots WHERE run = runs.key AND expires_at > now() OFFSET 0)
            AND NOT EXISTS (SELECT FROM runs AS below WHERE below.parent = runs.key AND below.closed_at IS NULL OFFSET 0))
LIMIT $2
