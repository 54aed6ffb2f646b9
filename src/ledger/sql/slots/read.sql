-- $3 and $4 are the greatest name that is asked for. A run that counts upward mostly asks for slots
-- past the last that it has, and one look into the index rules all of those out.
SELECT run, asked_slot AS "slot!", is_keyless, revision, expires_at, version, is_forgotten, stamp AS "stamp!",
    CASE WHEN slot = asked_slot THEN item ELSE following[get_byte(asked_slot, 10) - get_byte(slot, 10)] END AS "item!"
FROM unnest($1::uuid[], $2::bytea[]) AS asked (asked_run, asked_slot), LATERAL (
    SELECT *, xmin::text::bigint AS stamp FROM slots
    WHERE run = asked_run AND slot BETWEEN slot_stem(asked_slot) AND asked_slot ORDER BY slot DESC LIMIT 1
) AS nearest
WHERE asked_slot <= slot_after(slot, cardinality(following)) AND (asked_run <> $3 OR asked_slot <= (
    SELECT slot_after(slot, cardinality(following)) FROM slots WHERE run = $3 AND slot <= $4 ORDER BY slot DESC LIMIT 1
))
