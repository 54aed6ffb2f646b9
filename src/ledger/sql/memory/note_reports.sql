WITH reports AS (
    SELECT * FROM unnest($1::uuid[], $2::timestamptz[]) AS report (item, failed_until)
), mended AS (
    DELETE FROM failures WHERE item IN (SELECT item FROM reports WHERE failed_until IS NULL)
)
INSERT INTO failures SELECT item, failed_until FROM reports WHERE failed_until IS NOT NULL
ON CONFLICT DO NOTHING
