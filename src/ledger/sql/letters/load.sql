SELECT id, at, reason AS "reason: Reason", detail, routing_key, flow_id, run_id, lane, queue,
    octet_length(body) AS "size!", admitted, properties, body
FROM dead_letters WHERE id = ANY($1) ORDER BY id
