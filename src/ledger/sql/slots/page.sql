-- The slots of the runs in $1, in that order. Those of the first run begin after $2.
SELECT number AS "number!", run, slot AS "slot!"
FROM unnest($1::uuid[], ARRAY[$2::bytea]) WITH ORDINALITY AS asked (key, after, number), LATERAL (
    SELECT * FROM (
        SELECT run, slot_after(slot, generate_series(0, coalesce(cardinality(following), 0))) AS slot FROM slots
        WHERE run = key AND slot >= slot_stem(coalesce(after, '')) ORDER BY slots.slot
    ) AS each_slot
    WHERE slot > coalesce(after, '') LIMIT $3
) AS found
ORDER BY number, slot LIMIT $3
