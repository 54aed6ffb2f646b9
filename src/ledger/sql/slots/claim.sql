WITH won AS (
    INSERT INTO slots (run, item, slot) SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::bytea[])
    ON CONFLICT DO NOTHING
    RETURNING item
)
SELECT ARRAY(TABLE won) AS "won!"
