-- The batches after a position, until they pass a size.
SELECT position AS "position!", is_events AS "is_events!", count AS "count!", messages AS "messages!",
    extract(epoch FROM clock_timestamp() - admitted_at)::float8 AS "age!"
FROM (
    SELECT *, sum(octet_length(messages)) OVER (ORDER BY position) - octet_length(messages) AS bytes_before
    FROM (SELECT * FROM outbox WHERE lane = $1 AND position > $2 ORDER BY position LIMIT 500) AS next
) AS sized
WHERE bytes_before < $3::bigint
ORDER BY position
