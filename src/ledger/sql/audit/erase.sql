WITH found AS (
    SELECT partition, address FROM audit_about($1) LIMIT $2
), old AS (
    DELETE FROM audit_v1 WHERE ctid = ANY(ARRAY(SELECT address FROM found WHERE partition = 0)) RETURNING 1
), new AS (
    DELETE FROM audit_rows USING found WHERE audit_rows.partition = found.partition AND audit_rows.ctid = address RETURNING 1
)
SELECT (SELECT count(*) FROM found) AS "found!", (SELECT count(*) FROM old) + (SELECT count(*) FROM new) AS "deleted!"
