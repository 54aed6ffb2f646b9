-- `unnest` in the select list streams its rows, and in FROM it would store them first.
WITH place AS (
    SELECT nextval('audit_batches') AS batch,
        (SELECT number FROM audit_partitions WHERE number > 0 ORDER BY opens_at > now(), number DESC LIMIT 1) AS partition
), groups AS (
    INSERT INTO audit_groups (batch, partition, group_number, kind, run, flow_id, run_id, command_type, lane)
    SELECT batch, partition, generate_series(0, cardinality($1::text[]) - 1), unnest($1), unnest($2::uuid[]), unnest($3::text[]),
        unnest($4::text[]), unnest($5::text[]), unnest($6::text[])
    FROM place
)
INSERT INTO audit_rows (id, partition, group_number, subject, item, against, agent_id, verdict)
SELECT generate_series(batch, batch + cardinality($7::smallint[]) - 1), partition, unnest($7), unnest($8::text[]),
    unnest($9::uuid[]), unnest($10::uuid[]), unnest($11::text[]), unnest($12::text[])
FROM place
