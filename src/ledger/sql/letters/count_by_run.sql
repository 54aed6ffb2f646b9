SELECT (SELECT count(*) FROM dead_letters WHERE flow_id = run.flow_id AND run_id = run.run_id) AS "count!"
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS run (flow_id, run_id, number)
ORDER BY number
