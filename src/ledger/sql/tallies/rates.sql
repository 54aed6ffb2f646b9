SELECT lane, sum(forwarded + duplicates)::float8 / extract(epoch FROM now() - min(since))::float8 AS "per_second!"
FROM tallies, LATERAL (SELECT date_trunc('minute', now(), 'UTC') - interval '1 minute' AS since) AS period
WHERE dimension = 'traffic' AND bucket >= date_trunc('minute', now(), 'UTC') - interval '1 minute'
GROUP BY lane
