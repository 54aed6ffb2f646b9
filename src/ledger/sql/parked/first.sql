-- The first few messages of each key, until they pass a size.
SELECT id AS "id!", key AS "key!", message AS "message!",
    extract(epoch FROM clock_timestamp() - admitted_at)::float8 AS "age!"
FROM (
    SELECT first.*, sum(octet_length(message)) OVER (ORDER BY id) - octet_length(message) AS bytes_before
    FROM unnest($2::text[], $3::bigint[]) AS due (key, count), LATERAL (
        SELECT * FROM parked WHERE lane = $1 AND NOT waits_for_run AND key = due.key ORDER BY id LIMIT due.count
    ) AS first
) AS sized
WHERE bytes_before < $4::bigint
ORDER BY id
