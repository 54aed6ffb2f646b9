SELECT id AS "id!", at AS "at!", reason AS "reason!: Reason", detail AS "detail!", routing_key AS "routing_key!",
    flow_id, run_id, lane, queue, octet_length(body) AS "size!", admitted AS "admitted!", properties AS "properties!",
    substr(body, 1, 600) AS "body!"
FROM matching_letters($1, $2, $3)
ORDER BY id DESC LIMIT $4 OFFSET $5
