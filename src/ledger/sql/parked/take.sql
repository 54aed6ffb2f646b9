-- Deletes the oldest messages under a key or, with no key, the expired ones, until they pass a size.
WITH taken AS (
    DELETE FROM parked WHERE id IN (
        SELECT id FROM (
            SELECT id, sum(size) OVER (ORDER BY id) - size AS bytes_before
            FROM (
                SELECT id, octet_length(message) AS size FROM parked
                WHERE lane = $1 AND (key = $2 OR $2 IS NULL AND expires_at < now())
                ORDER BY id LIMIT 1000
            ) AS oldest
        ) AS sized
        WHERE bytes_before < $3::bigint
    )
    RETURNING *
)
SELECT id AS "id!", key AS "key!", message AS "message!",
    extract(epoch FROM clock_timestamp() - admitted_at)::float8 AS "age!"
FROM taken
ORDER BY id
