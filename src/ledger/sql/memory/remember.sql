WITH changed AS (
    INSERT INTO memory AS known (flow, id, content, item, at, expires_at)
    SELECT flow, id, content, item, now(), now() + make_interval(secs => memory)
    FROM unnest($1::uuid[], $2::bytea[], $3::uuid[], $4::uuid[], $5::float8[]) AS new (flow, id, content, item, memory)
    ON CONFLICT (flow, id) DO UPDATE
    SET content = excluded.content, item = excluded.item, at = now(), expires_at = excluded.expires_at
    WHERE $6 OR known.content <> excluded.content
        OR least(known.expires_at, known.at + (excluded.expires_at - now())) <= now()
        OR (SELECT true FROM failures WHERE item = known.item)
    RETURNING item
)
SELECT ARRAY(TABLE changed) AS "changed!"
