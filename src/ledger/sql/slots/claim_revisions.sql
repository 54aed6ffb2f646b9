WITH won AS (
    INSERT INTO slots (run, item, slot)
    SELECT run, item, revision
    FROM unnest($1::uuid[], $2::uuid[], $3::bytea[], $4::bytea[]) AS new (run, item, slot, revision)
    WHERE item IS DISTINCT FROM (SELECT item FROM slots WHERE run = new.run AND slot = new.slot)
    ON CONFLICT DO NOTHING
    RETURNING item
)
SELECT ARRAY(TABLE won) AS "won!"
