-- At revision 0, bytes 5 to 8 of a slot's item are those of its x-flowgate-id. A slot that an id names is found by that.
SELECT slot AS "slot!", item AS "item!", revision AS "revision!" FROM each_slot
WHERE run = $1 AND substr(first_slot, 1, 2) NOT IN ('ri', 'rf', 'pi', 'pf', 'ji', 'nr', 'np')
    AND (revision <> 0 OR substr(uuid_send(item), 5, 4) = ANY(ARRAY(SELECT substr(uuid_send(id), 5, 4) FROM unnest($2::uuid[]) AS id)))
