-- The trail is indexed by run and not by flow. With $13, it takes the newest rows of the runs
-- that match, since a flow's newest rows are among those.
WITH matching AS NOT MATERIALIZED (
    SELECT * FROM audit
    WHERE ($1::text IS NULL OR subject = $1) AND ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3)
        AND ($4::text IS NULL OR agent_id = $4) AND ($5::text IS NULL OR command_type = $5)
        AND ($6::text IS NULL OR lane = $6) AND ($7::text IS NULL OR outcome = $7)
        AND (NOT $8 OR kind IN ('record', 'page', 'command', 'message') AND outcome IN ('forwarded', 'duplicate') AND reason <> 'replayed')
        AND ($9::timestamptz IS NULL OR at >= $9) AND id >= $10 AND id < $11 AND ($12::uuid IS NULL OR run = $12)
), recent_runs AS (
    SELECT key, (SELECT max(id) FROM matching WHERE run = key) AS newest FROM runs
    WHERE $13 AND ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3)
    ORDER BY newest DESC NULLS LAST LIMIT $14::bigint + $15::bigint
)
SELECT id AS "id!", at AS "at!", kind AS "kind!", outcome AS "outcome!: Outcome", reason AS "reason!",
    subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail
FROM (
    (SELECT * FROM matching WHERE NOT $13 ORDER BY id DESC LIMIT $14 + $15)
    UNION ALL
    SELECT of_run.* FROM recent_runs, LATERAL (SELECT * FROM matching WHERE run = key ORDER BY id DESC LIMIT $14 + $15) AS of_run
) AS found
ORDER BY id DESC LIMIT $14 OFFSET $15
