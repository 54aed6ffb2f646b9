SELECT flow, id, content, is_keyless, item, at, expires_at, version, memory.xmin::text::bigint AS "stamp!",
    coalesce((SELECT true FROM failures WHERE failures.item = memory.item), false) AS "has_failed!"
FROM unnest($1::uuid[], $2::bytea[]) AS asked (asked_flow, asked_id)
    JOIN memory ON flow = asked_flow AND id = asked_id
