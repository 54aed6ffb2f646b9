-- Adds the rows that have no stamp, and changes those whose stamp is still the one that was read.
WITH new AS NOT MATERIALIZED (
    SELECT unnest($1::uuid[]) AS flow, unnest($2::bytea[]) AS id, unnest($3::uuid[]) AS content, unnest($4::bool[]) AS is_keyless,
        unnest($5::uuid[]) AS item, unnest($6::timestamptz[]) AS at, unnest($7::timestamptz[]) AS expires_at,
        unnest($8::text[]) AS version, unnest($9::bigint[]) AS stamp
), added AS (
    INSERT INTO memory (flow, id, content, item, at, expires_at, version)
    SELECT flow, id, content, item, at, expires_at, version FROM new WHERE stamp IS NULL
)
UPDATE memory
SET content = new.content, is_keyless = new.is_keyless, item = new.item, at = new.at, expires_at = new.expires_at, version = new.version
FROM new
WHERE cardinality($9) > 0 AND stamp IS NOT NULL
    AND memory.flow = new.flow AND memory.id = new.id AND memory.xmin::text::bigint = stamp
