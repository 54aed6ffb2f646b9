-- `unnest` in the select list streams its rows, and in FROM it would store them first.
INSERT INTO audit_rows (batch, partition, position, kind, outcome, reason, subject, item, against, flow_id, run_id, agent_id,
    command_type, lane, detail, leads_run, run_number)
SELECT (SELECT nextval('audit_batches')),
    (SELECT number FROM audit_partitions WHERE number > 0 ORDER BY opens_at > now(), number DESC LIMIT 1),
    generate_series(0, $15::integer - 1), unnest($1::text[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]),
    unnest($5::uuid[]), unnest($6::uuid[]), unnest($7::text[]), unnest($8::text[]), unnest($9::text[]), unnest($10::text[]),
    unnest($11::text[]), unnest($12::text[]), unnest($13::uuid[]), unnest($14::smallint[])
