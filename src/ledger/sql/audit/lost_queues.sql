SELECT subject AS name, at AS "at!"
FROM (SELECT * FROM all_audit_groups WHERE kind = 'queue' ORDER BY batch DESC LIMIT 10) AS groups
    JOIN all_audit_rows USING (partition, batch, group_number)
ORDER BY id DESC LIMIT 10
