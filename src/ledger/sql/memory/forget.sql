WITH gone AS (
    DELETE FROM memory WHERE flow = $1 AND id = ANY(coalesce($2::bytea[], ARRAY(
        SELECT id FROM memory WHERE flow = $1 AND id > $3 ORDER BY id LIMIT $4::bigint FOR UPDATE
    )))
    RETURNING id
)
SELECT count(*) AS "rows!", (SELECT id FROM gone ORDER BY id OFFSET $4 - 1 LIMIT 1) AS last FROM gone
