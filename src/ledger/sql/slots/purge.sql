WITH gone AS (
    DELETE FROM slots WHERE ctid = ANY(ARRAY(
        SELECT rows.ctid FROM unnest($1::uuid[]) AS key,
            LATERAL (SELECT ctid FROM slots WHERE run = key ORDER BY slot LIMIT $2) AS rows
        LIMIT $2
    ))
    RETURNING run, slot
)
SELECT run, array_agg(slot) AS "slots!" FROM gone GROUP BY run
