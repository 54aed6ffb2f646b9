SELECT public_id AS "public_id!", id AS letter, reason AS "reason: Reason", detail
FROM dead_letters WHERE at >= $2 AND public_id IN (SELECT unnest($1::text[]))
