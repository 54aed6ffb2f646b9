-- Adds a batch of messages and then one of events. Either may be null. In an array, PostgreSQL would
-- copy them several times, and spill them to disk.
-- The lane's row stays locked until the commit, so positions commit in order.
WITH lane AS (
    UPDATE lanes SET written = written + num_nonnulls($3::bytea, $5::bytea)
    WHERE name = $1 AND ($2::bigint IS NULL OR term = $2)
    RETURNING written, written - num_nonnulls($3::bytea, $5::bytea) AS before
), added AS (
    INSERT INTO outbox (lane, position, is_events, messages, count)
    SELECT $1, before + 1, false, $3, $4::integer FROM lane WHERE $3 IS NOT NULL
    UNION ALL
    SELECT $1, written, true, $5, $6::integer FROM lane WHERE $5 IS NOT NULL
)
SELECT before AS "before!" FROM lane
