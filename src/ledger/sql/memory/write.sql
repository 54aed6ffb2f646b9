-- Adds the rows that have no stamp, and changes those whose stamp is still the one that was read.
WITH new AS (
    SELECT * FROM unnest($1::uuid[], $2::bytea[], $3::uuid[], $4::bigint[], $5::uuid[], $6::timestamptz[], $7::timestamptz[], $8::text[], $9::bigint[])
        AS new (flow, id, content, route, item, at, expires_at, version, stamp)
), added AS (
    INSERT INTO memory (flow, id, content, route, item, at, expires_at, version)
    SELECT flow, id, content, route, item, at, expires_at, version FROM new WHERE stamp IS NULL
)
UPDATE memory
SET content = new.content, route = new.route, item = new.item, at = new.at, expires_at = new.expires_at, version = new.version
FROM new
WHERE stamp IS NOT NULL AND memory.flow = new.flow AND memory.id = new.id AND memory.xmin::text::bigint = stamp
