-- Deletes the batches of the $2 oldest rows, if they are older than $1 seconds.
WITH due AS (
    SELECT batch FROM (SELECT DISTINCT partition, batch FROM (SELECT * FROM all_audit_rows ORDER BY batch LIMIT $2) AS rows) AS oldest
    WHERE (SELECT at FROM all_audit_groups WHERE partition = oldest.partition AND batch = oldest.batch LIMIT 1) < now() - make_interval(secs => $1)
), old AS (
    DELETE FROM audit_v1 WHERE id = ANY(ARRAY(TABLE due)) RETURNING 1
), groups AS (
    DELETE FROM audit_groups WHERE batch = ANY(ARRAY(TABLE due))
), new AS (
    DELETE FROM audit_rows WHERE id - id % 2000 = ANY(ARRAY(TABLE due)) RETURNING 1
)
SELECT count(*) AS "rows!" FROM (TABLE old UNION ALL TABLE new) AS gone
