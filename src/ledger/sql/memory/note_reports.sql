WITH reports AS (
    SELECT item, max(memory) AS memory, bool_and(failed) AS failed
    FROM unnest($1::uuid[], $2::float8[], $3::bool[]) AS report (item, memory, failed)
    GROUP BY item
), mended AS (
    DELETE FROM failures WHERE item IN (SELECT item FROM reports WHERE NOT failed)
)
INSERT INTO failures SELECT item, now() + make_interval(secs => memory) FROM reports WHERE failed
ON CONFLICT DO NOTHING
