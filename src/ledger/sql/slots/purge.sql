-- A row counts once for each of its slots. The last goes whole, even if that passes the limit.
WITH gone AS (
    DELETE FROM slots WHERE ctid = ANY(ARRAY(
        SELECT rows.ctid FROM unnest($1::uuid[]) AS key, LATERAL (
            SELECT ctid, generate_series(0, coalesce(cardinality(following), 0)) FROM slots WHERE run = key ORDER BY slot LIMIT $2
        ) AS rows
        LIMIT $2
    ))
    RETURNING run, slot, following
)
SELECT run, array_agg(slot) AS "slots!"
FROM (SELECT run, slot_after(slot, generate_series(0, coalesce(cardinality(following), 0))) AS slot FROM gone) AS each_slot
GROUP BY run
