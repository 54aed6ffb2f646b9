SELECT public_id AS "public_id!" FROM parked WHERE public_id IN (SELECT unnest($1::text[]))
