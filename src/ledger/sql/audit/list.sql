-- With an id ($1) or an agent ($4), the rows lead to their groups. Otherwise the groups lead to their rows.
-- With $13, the filter has a flow or a run id and nothing narrower. Then the groups are found by the flow, by the
-- run's key ($12), or else through the runs that match, whose newest rows are among the newest runs'.
-- `BETWEEN` in place of `=` leaves the planner one index that gives the order.
WITH groups AS NOT MATERIALIZED (
    SELECT partition AS in_partition, batch AS in_batch, group_number AS number, at, kind, flow_id, run_id, command_type, lane
    FROM all_audit_groups
    WHERE ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3)
        AND ($5::text IS NULL OR command_type = $5) AND ($6::text IS NULL OR lane = $6)
        AND (NOT $8 OR kind IN ('record', 'page', 'command', 'message'))
        AND ($9::timestamptz IS NULL OR at >= $9 AND batch >= $10) AND ($11::bigint IS NULL OR batch < $11)
), rows AS NOT MATERIALIZED (
    SELECT * FROM all_audit_rows
    WHERE ($7::text IS NULL OR outcome = $7) AND (NOT $8 OR outcome IN ('forwarded', 'duplicate') AND reason <> 'replayed')
        AND ($11 IS NULL OR id < $11)
), from_rows AS NOT MATERIALIZED (
    SELECT its_group.*, rows.* FROM rows, LATERAL (
        SELECT * FROM groups WHERE (in_partition, in_batch, number) = (partition, batch, group_number) OFFSET 0
    ) AS its_group
    WHERE coalesce($1::text, $4::text) IS NOT NULL AND id::real BETWEEN $10::real AND coalesce($11::real, 'infinity')
        AND ($1 IS NULL OR audit_names(subject, $1, is_v1)) AND ($4 IS NULL OR audit_names(agent_id, $4, is_v1))
), from_groups AS NOT MATERIALIZED (
    SELECT * FROM groups, LATERAL (
        SELECT * FROM rows WHERE (partition, batch, group_number) = (in_partition, in_batch, number) OFFSET 0
    ) AS its_rows
    WHERE coalesce($1, $4) IS NULL
), led AS NOT MATERIALIZED (
    SELECT leader.run AS led_run, leader.flow_id AS led_flow, leader.batch AS led_batch, leader.partition = 0 AS is_led_in_v1, found.*
    FROM all_audit_groups AS leader, LATERAL (
        SELECT * FROM from_groups WHERE (in_partition, in_batch, number) = (leader.partition, leader.batch, leader.group_number) OFFSET 0
    ) AS found
    WHERE leader.batch >= $10 AND ($11 IS NULL OR leader.batch < $11)
), by_run AS NOT MATERIALIZED (
    -- Version 1's rows have no index on the flow, so a flow's are found through its runs.
    SELECT * FROM led WHERE $3 IS NOT NULL OR is_led_in_v1
), recent_runs AS (
    SELECT key, (SELECT led_batch FROM by_run WHERE led_run BETWEEN key AND key ORDER BY led_run DESC, led_batch DESC LIMIT 1) AS newest
    FROM runs
    WHERE $13 AND $12::uuid IS NULL AND ($2 IS NULL OR flow_id = $2 AND EXISTS (SELECT FROM audit_partitions WHERE number = 0))
        AND ($3 IS NULL OR run_id = $3)
    ORDER BY newest DESC NULLS LAST FETCH FIRST ($14::bigint + $15::bigint) ROWS WITH TIES
), keys AS (
    SELECT key FROM recent_runs WHERE newest IS NOT NULL UNION ALL SELECT $12 WHERE $12 IS NOT NULL
)
SELECT id AS "id!", at AS "at!", kind AS "kind!", outcome AS "outcome!: Outcome", reason AS "reason!",
    subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail
FROM (
    (SELECT * FROM led WHERE $13 AND $3 IS NULL AND NOT is_led_in_v1 AND led_flow BETWEEN $2 AND $2
        ORDER BY led_flow DESC, led_batch DESC, id DESC LIMIT $14 + $15)
    UNION ALL SELECT of_run.* FROM keys, LATERAL (
        SELECT * FROM by_run WHERE led_run BETWEEN key AND key ORDER BY led_run DESC, led_batch DESC, id DESC LIMIT $14 + $15
    ) AS of_run
    UNION ALL SELECT NULL::uuid, NULL::text, NULL::bigint, NULL::boolean, * FROM (
        (SELECT * FROM from_groups WHERE NOT $13 ORDER BY in_batch DESC, id DESC LIMIT $14 + $15)
        UNION ALL (SELECT * FROM from_rows WHERE NOT is_v1 ORDER BY id::real DESC, id DESC LIMIT $14 + $15)
        UNION ALL (SELECT * FROM from_rows WHERE is_v1 ORDER BY id DESC LIMIT $14 + $15)
    ) AS unled
) AS found
ORDER BY id DESC LIMIT $14 OFFSET $15
