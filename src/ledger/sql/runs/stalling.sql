-- Open runs that do not read as stalled, and have been idle for $1 seconds, or for $2 with a dead letter.
SELECT token, flow_id, run_id, parent_flow_id, parent_run_id, expected AS "expected: _", tally AS "tally: _", keys,
    started_at, active_at, completed_at, forced, stalled_at, closed_at, has_keyless_slots, has_erased_slots, restarts
FROM runs
WHERE completed_at IS NULL AND closed_at IS NULL AND (stalled_at >= active_at) IS NOT TRUE
    AND (run_id <> 'default' OR expected IS NOT NULL)
    AND active_at <= (SELECT passed FROM clock) - make_interval(secs => least($1::float8, $2::float8))
    AND (active_at <= (SELECT passed FROM clock) - make_interval(secs => $1)
        OR (SELECT true FROM dead_letters WHERE flow_id = runs.flow_id AND run_id = runs.run_id LIMIT 1))
LIMIT $3
