SELECT coalesce(CASE store
    WHEN 'outbox' THEN (SELECT messages FROM outbox WHERE lane = asked.lane AND position = asked.id)
    WHEN 'receipted' THEN (SELECT messages FROM receipted WHERE id = asked.id)
    ELSE (SELECT message FROM parked WHERE id = asked.id)
END, '') AS "entries!"
FROM unnest($1::text[], $2::text[], $3::bigint[]) WITH ORDINALITY AS asked (store, lane, id, number)
ORDER BY number
