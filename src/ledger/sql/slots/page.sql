-- The slots of the runs in $1, in that order. Those of the first run begin after $2.
SELECT number AS "number!", run, slot
FROM unnest($1::uuid[]) WITH ORDINALITY AS asked (key, number), LATERAL (
    SELECT run, slot FROM slots WHERE run = key AND slot > CASE WHEN number = 1 THEN $2::bytea ELSE '' END ORDER BY slot LIMIT $3
) AS found
ORDER BY number, slot LIMIT $3
