-- At revision 0, bytes 5 to 8 of a slot's item are those of its x-flowgate-id. A slot that an id names is found by that.
SELECT slot_after(slot, steps) AS "slot!", coalesce(following[steps], item) AS "item!", revision FROM (
    SELECT *, generate_series(0, coalesce(cardinality(following), 0)) AS steps FROM slots
    WHERE run = $1 AND substr(slot, 1, 2) NOT IN ('ri', 'rf', 'pi', 'pf', 'ji', 'nr', 'np')
) AS each_slot
WHERE revision <> 0 OR substr(uuid_send(coalesce(following[steps], item)), 5, 4)
    = ANY(ARRAY(SELECT substr(uuid_send(id), 5, 4) FROM unnest($2::uuid[]) AS id))
