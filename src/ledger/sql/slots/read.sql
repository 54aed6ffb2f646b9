SELECT run, slot, item, route, revision, expires_at, version, is_forgotten, slots.xmin::text::bigint AS "stamp!"
FROM unnest($1::uuid[], $2::bytea[]) AS asked (asked_run, asked_slot)
    JOIN slots ON run = asked_run AND slot = asked_slot
