-- `unnest` in the select list streams its rows, and in FROM it would store them first.
WITH place AS (
    SELECT nextval('audit_batches') AS batch,
        (SELECT number FROM audit_partitions WHERE number > 0 ORDER BY opens_at > now(), number DESC LIMIT 1) AS partition
), groups AS (
    INSERT INTO audit_groups (batch, partition, group_number, kind, outcome, reason, run, flow_id, run_id, command_type, lane)
    SELECT batch, partition, generate_series(0, cardinality($1::text[]) - 1), unnest($1), unnest($2::text[]), unnest($3::text[]),
        unnest($4::uuid[]), unnest($5::text[]), unnest($6::text[]), unnest($7::text[]), unnest($8::text[])
    FROM place
)
INSERT INTO audit_rows (id, partition, group_number, subject, item, against, agent_id, detail)
SELECT generate_series(batch, batch + cardinality($9::smallint[]) - 1), partition, unnest($9), unnest($10::text[]),
    unnest($11::uuid[]), unnest($12::uuid[]), unnest($13::text[]), unnest($14::text[])
FROM place
