SELECT key, waits_for_run, count(*) AS "messages!", sum(octet_length(message)) AS "bytes!", min(parked_at) AS "since!"
FROM parked
WHERE lane = $1
GROUP BY key, waits_for_run
ORDER BY min(id)
