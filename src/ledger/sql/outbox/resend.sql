WITH chosen AS (
    DELETE FROM receipted
    WHERE lane = $1 AND ($2::bigint IS NULL OR term = $2) AND ($3::float8 IS NULL OR settled_at >= now() - make_interval(secs => $3))
    RETURNING *
), lane AS (
    UPDATE lanes SET written = written + (SELECT count(*) FROM chosen) WHERE name = $1
    RETURNING written - (SELECT count(*) FROM chosen) AS before
), added AS (
    INSERT INTO outbox (lane, position, admitted_at, is_events, count, messages)
    SELECT $1, before + row_number() OVER (ORDER BY id), admitted_at, is_events, count, messages FROM chosen, lane
)
SELECT coalesce(sum(count), 0) AS "messages!" FROM chosen
