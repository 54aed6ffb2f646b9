WITH RECURSIVE family (key) AS (
    SELECT key FROM runs WHERE key = ANY($1) OR flow_id = $2
    UNION SELECT runs.key FROM runs JOIN family ON parent = family.key
), surviving AS (
    SELECT DISTINCT flow_id FROM (
        SELECT key, flow_id FROM runs WHERE closed_at IS NULL EXCEPT SELECT key, flow_id FROM family JOIN runs USING (key)
    ) AS others
)
SELECT key AS "key!", flow_id, run_id, completed_at IS NOT NULL AS "is_complete!", flow_id NOT IN (TABLE surviving) AS "is_over!"
FROM family JOIN runs USING (key) WHERE purged_at IS NULL
