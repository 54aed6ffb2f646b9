SELECT EXISTS (SELECT FROM runs WHERE flow_id = $1 AND closed_at IS NULL) AS "exists!"
