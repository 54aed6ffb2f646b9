-- Where a row that leads its run goes, another of its batch takes over.
WITH found AS (
    SELECT partition, address FROM audit_about($1) LIMIT $2
), old AS (
    DELETE FROM audit_v1 WHERE ctid = ANY(ARRAY(SELECT address FROM found WHERE partition = 0)) RETURNING 1
), new AS (
    DELETE FROM audit_rows USING found WHERE audit_rows.partition = found.partition AND audit_rows.ctid = address
    RETURNING found.partition, batch, run_number, leads_run
), heirs AS (
    SELECT heir.*, new.leads_run FROM new, LATERAL (
        SELECT partition, ctid AS address FROM audit_rows
        WHERE partition = new.partition AND batch = new.batch AND run_number = new.run_number AND (partition, ctid) NOT IN (TABLE found)
        LIMIT 1 FOR UPDATE SKIP LOCKED
    ) AS heir
    WHERE new.leads_run IS NOT NULL
), promoted AS (
    UPDATE audit_rows SET leads_run = heirs.leads_run FROM heirs WHERE audit_rows.partition = heirs.partition AND audit_rows.ctid = address
)
SELECT (SELECT count(*) FROM found) AS "found!", (SELECT count(*) FROM old) + (SELECT count(*) FROM new) AS "deleted!"
