UPDATE runs
SET parent = new.parent, parent_flow_id = new.parent_flow_id, parent_run_id = new.parent_run_id,
    expected = new.expected, tally = new.tally, keys = new.keys, active_at = new.active_at,
    completed_at = new.completed_at, forced = new.forced, stalled_at = new.stalled_at, token = new.token
FROM unnest($1::uuid[], $2::uuid[], $3::text[], $4::text[], $5::jsonb[], $6::jsonb[], $7::bigint[],
        $8::timestamptz[], $9::timestamptz[], $10::bool[], $11::timestamptz[], $12::uuid[])
    AS new (key, parent, parent_flow_id, parent_run_id, expected, tally, keys, active_at, completed_at, forced, stalled_at, token)
WHERE runs.key = new.key
