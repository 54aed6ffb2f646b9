SELECT count(*) AS "count!", coalesce((array_agg(id ORDER BY id))[:100], '{}') AS "first_ids!"
FROM dead_letters WHERE flow_id = $1 AND run_id = $2
