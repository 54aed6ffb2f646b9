WITH RECURSIVE line (key) AS (
    SELECT unnest($1::uuid[])
    UNION SELECT parent FROM runs JOIN line USING (key) WHERE parent IS NOT NULL
)
SELECT token, flow_id, run_id, parent_flow_id, parent_run_id, expected AS "expected: _", tally AS "tally: _", keys,
    started_at, active_at, completed_at, forced, stalled_at, closed_at, has_keyless_slots, has_erased_slots, restarts
FROM line JOIN runs USING (key)
