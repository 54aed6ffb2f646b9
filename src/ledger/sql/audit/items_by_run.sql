SELECT run AS "run!", array_agg(DISTINCT item) AS "items!"
FROM audit JOIN runs ON key = run
WHERE subject = $2 AND audit.flow_id = $1 AND kind IN ('record', 'page') AND item IS NOT NULL AND closed_at IS NULL
GROUP BY run
