-- Adds the rows that have no stamp, and changes those whose stamp is still the one that was read.
WITH new AS (
    SELECT * FROM unnest($1::uuid[], $2::bytea[], $3::uuid[], $4::bigint[], $5::integer[], $6::timestamptz[], $7::text[], $8::bigint[])
        AS new (run, slot, item, route, revision, expires_at, version, stamp)
), added AS (
    INSERT INTO slots (run, slot, item, route, revision, expires_at, version)
    SELECT run, slot, item, route, revision, expires_at, version FROM new WHERE stamp IS NULL
)
UPDATE slots
SET item = new.item, route = new.route, revision = new.revision, expires_at = new.expires_at, version = new.version,
    is_forgotten = false
FROM new
WHERE stamp IS NOT NULL AND slots.run = new.run AND slots.slot = new.slot AND slots.xmin::text::bigint = stamp
