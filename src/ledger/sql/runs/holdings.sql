SELECT flow_id, count(*) AS "runs!", sum(keys)::bigint AS "keys!" FROM runs WHERE closed_at IS NULL
GROUP BY flow_id ORDER BY sum(keys) DESC, flow_id LIMIT $1 OFFSET $2
