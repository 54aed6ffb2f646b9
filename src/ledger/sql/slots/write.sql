-- Adds the rows that have no stamp, and changes those whose stamp is still the one that was read.
-- A stretch has the items in $10 from its place in $8 through that in $9.
WITH new AS NOT MATERIALIZED (
    SELECT unnest($1::uuid[]) AS run, unnest($2::bytea[]) AS slot, unnest($3::uuid[]) AS item, unnest($4::integer[]) AS revision,
        unnest($5::timestamptz[]) AS expires_at, unnest($6::text[]) AS version, unnest($7::bigint[]) AS stamp,
        unnest($8::integer[]) AS first, unnest($9::integer[]) AS last
), added AS (
    INSERT INTO slots (run, slot, item, revision, expires_at, version, following)
    SELECT run, slot, item, revision, expires_at, version, ($10::uuid[])[first:last] FROM new WHERE stamp IS NULL
)
UPDATE slots
SET item = new.item, revision = new.revision, expires_at = new.expires_at, version = new.version, is_keyless = NULL, is_forgotten = false
FROM new
WHERE cardinality($7) > 0 AND stamp IS NOT NULL
    AND slots.run = new.run AND slots.slot = new.slot AND slots.xmin::text::bigint = stamp
