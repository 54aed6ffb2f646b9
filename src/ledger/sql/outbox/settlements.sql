SELECT lane, settled_at AS at, sum(count) AS "messages!"
FROM receipted
GROUP BY lane, settled_at
ORDER BY settled_at DESC
