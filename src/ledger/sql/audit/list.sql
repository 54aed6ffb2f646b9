-- The trail is indexed by run and not by flow. With $13, it takes the newest rows of the runs
-- that match, since a flow's newest rows are among those. With $12, it takes that one run's.
WITH matching AS NOT MATERIALIZED (
    SELECT audit AS entry, * FROM audit
    WHERE ($1::text IS NULL OR has_subject(audit, $1))
        AND ($1 IS NULL AND $4::text IS NULL OR ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3))
        AND ($4::text IS NULL OR agent_id = $4) AND ($5::text IS NULL OR command_type = $5)
        AND ($6::text IS NULL OR lane = $6) AND ($7::text IS NULL OR outcome = $7)
        AND (NOT $8 OR kind IN ('record', 'page', 'command', 'message') AND outcome IN ('forwarded', 'duplicate') AND reason <> 'replayed')
        AND ($9::timestamptz IS NULL OR at >= $9 AND batch >= $10) AND ($11::bigint IS NULL OR batch < $11 AND id < $11)
        AND ($12::uuid IS NULL OR is_of_run(audit, $2, $3, $12))
), recent_runs AS (
    SELECT key, flow_id, run_id, (
        SELECT batch FROM matching WHERE is_of_run(entry, runs.flow_id, runs.run_id, key) ORDER BY batch DESC LIMIT 1
    ) AS newest
    FROM runs
    WHERE $13 AND ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3)
    ORDER BY newest DESC NULLS LAST FETCH FIRST ($14::bigint + $15::bigint) ROWS WITH TIES
)
SELECT id AS "id!", at AS "at!", kind AS "kind!", outcome AS "outcome!: Outcome", reason AS "reason!",
    subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail
FROM (
    (SELECT * FROM matching WHERE NOT $13 ORDER BY batch DESC, id DESC LIMIT $14 + $15)
    UNION ALL
    SELECT of_run.* FROM recent_runs AS run, LATERAL (
        SELECT * FROM matching WHERE is_of_run(entry, run.flow_id, run.run_id, key) ORDER BY batch DESC, id DESC LIMIT $14 + $15
    ) AS of_run
    WHERE newest IS NOT NULL
) AS found
ORDER BY id DESC LIMIT $14 OFFSET $15
