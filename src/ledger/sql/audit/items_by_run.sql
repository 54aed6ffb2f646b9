SELECT run_id AS "run_id!", array_agg(DISTINCT item) AS "items!"
FROM all_audit_rows AS own, audit_group_of(own)
WHERE audit_names(subject, $2, is_v1) AND flow_id = $1 AND run_id IS NOT NULL AND kind IN ('record', 'page') AND item IS NOT NULL
GROUP BY run_id
