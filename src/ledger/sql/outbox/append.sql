-- The lane's row stays locked until the commit, so positions commit in order.
WITH lane AS (
    UPDATE lanes SET written = written + cardinality($3::bytea[])
    WHERE name = $1 AND ($2::bigint IS NULL OR term = $2)
    RETURNING written - cardinality($3::bytea[]) AS before
), added AS (
    INSERT INTO outbox (lane, position, messages, is_events, count, admitted_at)
    SELECT $1, before + number, messages, is_events, count, clock_timestamp() - make_interval(secs => age)
    FROM lane, unnest($3::bytea[], $4::bool[], $5::integer[], $6::float8[])
        WITH ORDINALITY AS batch (messages, is_events, count, age, number)
)
SELECT before AS "before!" FROM lane
