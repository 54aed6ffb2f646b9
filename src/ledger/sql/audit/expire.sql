-- Deletes the batches of the $2 oldest rows, if they are older than $1 seconds.
WITH due AS (
    SELECT DISTINCT batch FROM (SELECT batch, at FROM audit ORDER BY batch LIMIT $2) AS oldest WHERE at < now() - make_interval(secs => $1)
), old AS (
    DELETE FROM audit_v1 WHERE id = ANY(ARRAY(TABLE due)) RETURNING 1
), new AS (
    DELETE FROM audit_rows WHERE batch = ANY(ARRAY(TABLE due)) RETURNING 1
)
SELECT count(*) AS "rows!" FROM (TABLE old UNION ALL TABLE new) AS gone
