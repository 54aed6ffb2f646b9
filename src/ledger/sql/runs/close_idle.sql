-- Closes those of the runs that are still idle. One that has no run id starts anew after its
-- cleanup, unless its producer has finished it.
WITH idle AS (
    SELECT key, flow_id, run_id FROM runs
    WHERE key = ANY($1) AND closed_at IS NULL AND active_at <= (SELECT passed FROM clock) - make_interval(secs => $2)
    FOR UPDATE SKIP LOCKED
), requests AS (
    INSERT INTO cleanups (trigger, flow_id, run_id, run, abort, started_at)
    SELECT 'expired', flow_id, run_id, key, true, now() FROM idle
    ON CONFLICT (run) WHERE finished_at IS NULL DO UPDATE SET abort = true, started_at = now()
    RETURNING id, run, trigger
)
UPDATE runs SET closed_at = now(), cleanup = requests.id, restarts = runs.run_id = 'default' AND trigger = 'expired'
FROM requests
WHERE key = requests.run
RETURNING cleanup AS "cleanup!"
