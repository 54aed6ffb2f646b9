-- `unnest` in the select list streams its rows, and in FROM it would store them first.
INSERT INTO audit (kind, outcome, reason, subject, item, run, flow_id, run_id, agent_id, command_type, detail, against, lane)
SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]), unnest($5::uuid[]), unnest($6::uuid[]),
    unnest($7::text[]), unnest($8::text[]), unnest($9::text[]), unnest($10::text[]), unnest($11::text[]), unnest($12::uuid[]),
    unnest($13::text[])
