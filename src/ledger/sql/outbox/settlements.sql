SELECT settled_at AS at, sum(count) AS "messages!"
FROM receipted
WHERE lane = $1
GROUP BY settled_at
ORDER BY settled_at DESC
