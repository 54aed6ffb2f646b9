-- Where a row that leads its flow goes, another of its batch takes over.
WITH found AS (
    SELECT partition, address FROM audit_about($1) LIMIT $2
), old AS (
    DELETE FROM audit_v1 WHERE ctid = ANY(ARRAY(SELECT address FROM found WHERE partition = 0)) RETURNING 1
), new AS (
    DELETE FROM audit_rows USING found WHERE audit_rows.partition = found.partition AND audit_rows.ctid = address
    RETURNING found.partition, batch, flow_id, leads_flow
), heirs AS (
    SELECT heir.* FROM new, LATERAL (
        SELECT partition, ctid AS address FROM audit_rows
        WHERE partition = new.partition AND batch = new.batch AND flow_id = new.flow_id AND (partition, ctid) NOT IN (TABLE found)
        LIMIT 1 FOR UPDATE SKIP LOCKED
    ) AS heir
    WHERE leads_flow
), promoted AS (
    UPDATE audit_rows SET leads_flow = true FROM heirs WHERE audit_rows.partition = heirs.partition AND audit_rows.ctid = address
)
SELECT (SELECT count(*) FROM found) AS "found!", (SELECT count(*) FROM old) + (SELECT count(*) FROM new) AS "deleted!"
