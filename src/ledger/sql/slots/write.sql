-- Adds the rows that have no stamp, and changes those whose stamp is still the one that was read.
WITH new AS NOT MATERIALIZED (
    SELECT unnest($1::uuid[]) AS run, unnest($2::bytea[]) AS slot, unnest($3::uuid[]) AS item, unnest($4::bigint[]) AS route,
        unnest($5::integer[]) AS revision, unnest($6::timestamptz[]) AS expires_at, unnest($7::text[]) AS version,
        unnest($8::bigint[]) AS stamp
), added AS (
    INSERT INTO slots (run, slot, item, route, revision, expires_at, version)
    SELECT run, slot, item, route, revision, expires_at, version FROM new WHERE stamp IS NULL
)
UPDATE slots
SET item = new.item, route = new.route, revision = new.revision, expires_at = new.expires_at, version = new.version,
    is_forgotten = false
FROM new
WHERE cardinality($8) > 0 AND stamp IS NOT NULL
    AND slots.run = new.run AND slots.slot = new.slot AND slots.xmin::text::bigint = stamp
