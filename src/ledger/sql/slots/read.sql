-- $3 and $4 are the greatest name that is asked for. A run that counts upward mostly asks for slots
-- past the last that it has, and one look into the index rules all of those out.
SELECT run, slot, item, is_keyless, revision, expires_at, version, is_forgotten, slots.xmin::text::bigint AS "stamp!"
FROM unnest($1::uuid[], $2::bytea[]) AS asked (asked_run, asked_slot)
    JOIN slots ON run = asked_run AND slot = asked_slot
WHERE asked_run <> $3 OR asked_slot <= (SELECT slot FROM slots WHERE run = $3 AND slot <= $4 ORDER BY slot DESC LIMIT 1)
