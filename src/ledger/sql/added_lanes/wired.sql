WITH lane AS (
    UPDATE added_lanes SET bindings = $3 WHERE name = $1 RETURNING settings->>'kind' AS kind
), added AS (
    INSERT INTO lanes (name, kind, asked_at)
    SELECT partition, kind, now() FROM lane, unnest($2::text[]) AS partition
    ON CONFLICT DO NOTHING
), ticking AS (
    INSERT INTO ticks (lane, sent, passed)
    SELECT partition, passed, passed FROM clock, unnest($2::text[]) AS partition
    ON CONFLICT DO NOTHING
)
UPDATE lanes SET retired_at = CASE WHEN name <> ALL($2) THEN clock_timestamp() END
WHERE split_part(name, '.', 1) = $1 AND (name <> ALL($2)) = (retired_at IS NULL)
