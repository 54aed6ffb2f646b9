SELECT run_id AS "run_id!", array_agg(DISTINCT item) AS "items!"
FROM audit
WHERE subject = $2 AND flow_id = $1 AND run_id IS NOT NULL AND kind IN ('record', 'page') AND item IS NOT NULL
GROUP BY run_id
