-- With $13, the filter has a flow or a run id and nothing narrower. Then the rows are found through
-- the flow's batches, or else through the runs that match, whose newest rows are among the newest runs'.
-- `BETWEEN` in place of `=` leaves the planner one index that gives the order.
WITH matching AS NOT MATERIALIZED (
    SELECT * FROM audit
    WHERE ($1::text IS NULL OR subject = $1) AND ($4::text IS NULL OR agent_id = $4) AND ($12::uuid IS NULL OR run = $12)
        AND ($12 IS NOT NULL OR ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3))
        AND ($5::text IS NULL OR command_type = $5) AND ($6::text IS NULL OR lane = $6) AND ($7::text IS NULL OR outcome = $7)
        AND (NOT $8 OR kind IN ('record', 'page', 'command', 'message') AND outcome IN ('forwarded', 'duplicate') AND reason <> 'replayed')
        AND ($9::timestamptz IS NULL OR at >= $9 AND batch >= $10) AND ($11::bigint IS NULL OR batch < $11 AND id < $11)
), of_flow AS (
    SELECT in_batch.* FROM audit_rows AS leader, LATERAL (
        SELECT * FROM matching WHERE partition = leader.partition AND batch = leader.batch OFFSET 0
    ) AS in_batch
    WHERE $13 AND leads_flow AND leader.flow_id BETWEEN $2 AND $2 AND leader.batch >= $10 AND ($11 IS NULL OR leader.batch < $11)
    ORDER BY leader.flow_id DESC, leader.batch DESC, id DESC LIMIT $14::bigint + $15::bigint
), by_run AS NOT MATERIALIZED (
    -- Version 1's rows have no index on the flow.
    SELECT * FROM matching WHERE $2 IS NULL OR partition = 0
), recent_runs AS (
    SELECT key, (SELECT batch FROM by_run WHERE run BETWEEN key AND key ORDER BY run DESC, batch DESC LIMIT 1) AS newest
    FROM runs
    WHERE $13 AND ($2 IS NULL OR flow_id = $2 AND EXISTS (SELECT FROM audit_partitions WHERE number = 0)) AND ($3 IS NULL OR run_id = $3)
    ORDER BY newest DESC NULLS LAST FETCH FIRST ($14 + $15) ROWS WITH TIES
)
SELECT id AS "id!", at AS "at!", kind AS "kind!", outcome AS "outcome!: Outcome", reason AS "reason!",
    subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail
FROM (
    (SELECT * FROM matching WHERE NOT $13 ORDER BY batch DESC, id DESC LIMIT $14 + $15)
    UNION ALL TABLE of_flow
    UNION ALL SELECT of_run.* FROM recent_runs, LATERAL (
        SELECT * FROM by_run WHERE run BETWEEN key AND key ORDER BY run DESC, batch DESC, id DESC LIMIT $14 + $15
    ) AS of_run
    WHERE newest IS NOT NULL
) AS found
ORDER BY id DESC LIMIT $14 OFFSET $15
