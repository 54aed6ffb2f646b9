-- An old `ambiguous` twin is an earlier sending of the same command, and accounts for nothing.
SELECT fingerprint, count(*) AS "count!"
FROM dead_letters
WHERE fingerprint = ANY($1) AND (reason <> 'ambiguous' OR at > now() - interval '10 minutes')
GROUP BY fingerprint
