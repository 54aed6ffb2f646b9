SELECT store AS "store!: Store", lane AS "lane!", id AS "id!" FROM (
    SELECT 'outbox' AS store, lane, position AS id FROM outbox
    UNION ALL SELECT 'receipted', lane, id FROM receipted
    UNION ALL SELECT 'parked', lane, id FROM parked
) AS stored
