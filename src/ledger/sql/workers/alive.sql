SELECT host, problems, rules, extract(epoch FROM now() - started_at)::float8 AS "seconds_up!"
FROM workers
WHERE seen_at > now() - $1::interval
ORDER BY started_at
