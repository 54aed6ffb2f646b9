-- The slots of the runs in $1, in that order. Those of the first run begin after $2.
SELECT number AS "number!", run AS "run!", slot AS "slot!"
FROM unnest($1::uuid[], ARRAY[$2::bytea]) WITH ORDINALITY AS asked (key, after, number), LATERAL (
    SELECT run, slot FROM each_slot
    WHERE run = key AND first_slot >= slot_stem(coalesce(after, '')) AND slot > coalesce(after, '') ORDER BY first_slot, slot LIMIT $3
) AS found
ORDER BY number, slot LIMIT $3
