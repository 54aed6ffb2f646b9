WITH matching AS NOT MATERIALIZED (
    SELECT * FROM runs
    WHERE ($1::text IS NULL OR flow_id = $1) AND (NOT $3 OR closed_at IS NULL AND completed_at IS NULL)
        AND CASE $2::text
            WHEN 'closed' THEN closed_at IS NOT NULL
            WHEN 'completed' THEN closed_at IS NULL AND completed_at IS NOT NULL
            WHEN 'stalled' THEN closed_at IS NULL AND completed_at IS NULL AND stalled_at >= active_at
            WHEN 'open' THEN closed_at IS NULL AND completed_at IS NULL AND (stalled_at >= active_at) IS NOT TRUE
            ELSE true
        END
)
SELECT token AS "token!", flow_id AS "flow_id!", run_id AS "run_id!", parent_flow_id, parent_run_id,
    expected AS "expected: _", tally AS "tally: _", keys AS "keys!", started_at AS "started_at!", active_at AS "active_at!",
    completed_at, forced AS "forced!", stalled_at, closed_at,
    has_keyless_slots AS "has_keyless_slots!", has_erased_slots AS "has_erased_slots!", restarts AS "restarts!"
FROM (
    (SELECT * FROM matching WHERE $5::uuid IS NULL AND ($4 OR parent IS NULL) ORDER BY started_at DESC, key LIMIT $6 OFFSET $7)
    UNION ALL
    (SELECT * FROM matching WHERE parent = $5 ORDER BY completed_at IS NOT NULL, flow_id, run_id LIMIT $6 OFFSET $7)
) AS found
