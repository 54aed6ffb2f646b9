SELECT count(*) AS "count!" FROM all_audit_groups JOIN all_audit_rows USING (partition, batch, group_number)
WHERE at < now() - make_interval(secs => $1) AND partition <> ALL($2)
