-- The slots' names, end to end.
SELECT coalesce(string_agg(slot, ''), '') AS "slots!" FROM (
    SELECT slot FROM each_slot WHERE run = $1 AND first_slot BETWEEN slot_stem($2) AND $3 AND slot >= $2 ORDER BY first_slot, slot LIMIT $4
) AS page
