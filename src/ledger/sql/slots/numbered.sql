-- The rows' names end to end, and for each the number of slots that follow it.
SELECT coalesce(string_agg(slot, ''), '') AS "slots!", coalesce(array_agg(coalesce(cardinality(following), 0)), '{}') AS "following!"
FROM (SELECT slot, following FROM slots WHERE run = $1 AND slot BETWEEN $2 AND $3 ORDER BY slot LIMIT $4) AS page
