INSERT INTO audit (kind, outcome, reason, subject, item, run, flow_id, run_id, agent_id, command_type, detail, against, lane)
SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::uuid[], $6::uuid[],
    $7::text[], $8::text[], $9::text[], $10::text[], $11::text[], $12::uuid[], $13::text[])
