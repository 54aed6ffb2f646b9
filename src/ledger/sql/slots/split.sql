-- Gives each of these slots a row of its own, and those near it too.
WITH whole AS (
    DELETE FROM slots USING (
        SELECT run, slot_stem(slot) AS stem FROM unnest($1::uuid[], $2::bytea[]) AS asked (run, slot)
        WHERE substr(slot, 2, 2) = 'sn' GROUP BY 1, 2 ORDER BY 1, 2
    ) AS near
    WHERE slots.run = near.run AND slot BETWEEN stem AND stem || '\xff'::bytea AND following IS NOT NULL
    RETURNING slots.*
)
INSERT INTO slots (run, slot, item)
SELECT run, slot_after(slot, steps), coalesce(following[steps], item) FROM whole, generate_series(0, cardinality(following)) AS steps
