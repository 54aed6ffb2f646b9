INSERT INTO runs (key, flow_id, run_id) SELECT * FROM unnest($1::uuid[], $2::text[], $3::text[])
ON CONFLICT (key) DO UPDATE SET token = runs.token
RETURNING token, flow_id, run_id, parent_flow_id, parent_run_id, expected AS "expected: _", tally AS "tally: _", keys,
    started_at, active_at, completed_at, forced, stalled_at, closed_at, has_keyless_slots, has_erased_slots, restarts
