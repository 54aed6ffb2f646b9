-- The batches after a position, until they pass a size. A packed one (src/ledger/packing.rs) may be of any size.
SELECT position AS "position!", is_events AS "is_events!", count AS "count!", messages AS "messages!",
    extract(epoch FROM clock_timestamp() - admitted_at)::float8 AS "age!"
FROM (
    SELECT *, sum(bytes) OVER (ORDER BY position) - bytes AS bytes_before
    FROM (
        SELECT *, CASE WHEN substr(messages, 1, 1) = '\xff' THEN $3::bigint ELSE octet_length(messages) END AS bytes
        FROM outbox WHERE lane = $1 AND position > $2 ORDER BY position LIMIT 500
    ) AS next
) AS sized
WHERE bytes_before < $3
ORDER BY position
