-- The slots' names, end to end.
SELECT coalesce(string_agg(slot, ''), '') AS "slots!"
FROM (SELECT slot FROM slots WHERE run = $1 AND slot BETWEEN $2 AND $3 ORDER BY slot LIMIT $4) AS page
