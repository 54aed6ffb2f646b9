UPDATE dead_letters SET reason = new.reason, cause = new.cause, detail = new.detail
FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[]) AS new (id, reason, cause, detail)
WHERE dead_letters.id = new.id
