WITH names AS (
    SELECT * FROM unnest($1::bytea[], $2::bytea[]) AS names (plain, hashed)
), gone AS (
    DELETE FROM slots WHERE ctid = ANY(ARRAY(
        SELECT found.ctid FROM runs, LATERAL (SELECT ctid FROM slots WHERE run = key AND slot = ANY($1) OFFSET 0) AS found
        WHERE purged_at IS NULL AND keys > 0
    ))
    RETURNING *
), kept AS (
    INSERT INTO slots AS known (run, slot, item, revision, expires_at)
    SELECT run, hashed, '00000000-0000-0000-0000-000000000000', revision, expires_at FROM gone JOIN names ON plain = slot
    ON CONFLICT (run, slot) DO UPDATE SET revision = excluded.revision, expires_at = excluded.expires_at
)
SELECT run, slot, EXISTS (SELECT FROM slots WHERE slots.run = gone.run AND slots.slot = hashed) AS "was_merged!"
FROM gone JOIN names ON plain = slot
