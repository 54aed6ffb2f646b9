-- The last stretch goes whole, even if that passes the limit.
WITH gone AS (
    DELETE FROM slots WHERE ctid = ANY(ARRAY(
        SELECT address FROM unnest($1::uuid[]) AS key,
            LATERAL (SELECT address FROM each_slot WHERE run = key ORDER BY first_slot LIMIT $2) AS rows
        LIMIT $2
    ))
    RETURNING run, slot, following
)
SELECT run, array_agg(slot_after(slot, steps)) AS "slots!"
FROM gone, generate_series(0, coalesce(cardinality(following), 0)) AS steps GROUP BY run
