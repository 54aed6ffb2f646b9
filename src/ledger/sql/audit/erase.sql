-- A group goes with the last of its rows.
WITH found AS (
    SELECT partition, batch, group_number, address FROM audit_about($1) LIMIT $2
), old AS (
    DELETE FROM audit_v1 WHERE ctid = ANY(ARRAY(SELECT address FROM found WHERE partition = 0)) RETURNING 1
), new AS (
    DELETE FROM audit_rows USING found WHERE audit_rows.partition = found.partition AND audit_rows.ctid = address RETURNING found.*
), emptied AS (
    DELETE FROM audit_groups AS groups
    USING (SELECT partition, batch, group_number, count(*) AS rows FROM new GROUP BY 1, 2, 3) AS erased
    WHERE (groups.partition, groups.batch, groups.group_number) = (erased.partition, erased.batch, erased.group_number)
        AND NOT EXISTS (
            SELECT FROM all_audit_rows
            WHERE (partition, batch, group_number) = (erased.partition, erased.batch, erased.group_number) OFFSET erased.rows
        )
)
SELECT (SELECT count(*) FROM found) AS "found!", (SELECT count(*) FROM old) + (SELECT count(*) FROM new) AS "deleted!"
