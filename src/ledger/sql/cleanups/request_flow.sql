-- A flow may be finished again and again, each time for the runs so far. A request in doubt ($4) is
-- taken for a repeat if the last one was moments ago, or no run has begun since. An abort takes
-- over a pending request, and a twin joins one that was only just made.
WITH repeated AS (
    SELECT FROM cleanups AS earlier
    WHERE $4 AND flow_id = $2 AND run_id IS NULL AND abort >= $3
        AND (requested_at > now() - interval '1 minute'
            OR NOT EXISTS (SELECT FROM runs WHERE flow_id = $2 AND started_at > earlier.started_at))
), joined AS (
    UPDATE cleanups SET abort = $3, started_at = NULL, forget_after = ''
    WHERE finished_at IS NULL AND NOT EXISTS (TABLE repeated) AND id = (
        SELECT max(id) FROM cleanups
        WHERE flow_id = $2 AND run_id IS NULL AND finished_at IS NULL
            AND ($3 OR NOT abort AND started_at IS NULL AND requested_at > now() - $5::interval)
    )
    RETURNING id
), added AS (
    INSERT INTO cleanups (trigger, flow_id, abort, forget_after)
    SELECT $1, $2, $3, '' WHERE NOT EXISTS (TABLE repeated) AND NOT EXISTS (TABLE joined)
    RETURNING id
)
SELECT id AS "id!" FROM (TABLE joined UNION ALL TABLE added) AS request
