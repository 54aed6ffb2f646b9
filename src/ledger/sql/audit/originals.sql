-- The rows that may be the originals of duplicates, newest first. Each duplicate gives an id ($1), and perhaps an x-flowgate-id ($2).
-- `BETWEEN` leaves the planner one index that gives the order of version 1's rows.
SELECT id AS "id!", at AS "at!", asked.subject AS "subject!", item, kind AS "kind!", flow_id, run_id, lane,
    outcome = 'forwarded' AS "is_forwarded!"
FROM (
    SELECT subject, bool_or(item IS NULL) AS lacks_item FROM unnest($1::text[], $2::uuid[]) AS clue (subject, item) GROUP BY subject
) AS asked, LATERAL (
    SELECT * FROM (
        (SELECT * FROM all_audit_rows
            WHERE NOT is_v1 AND audit_names(subject, asked.subject, is_v1) AND id < $3::bigint AND id::real <= $3::real
            ORDER BY id::real DESC LIMIT $4)
        UNION ALL
        (SELECT * FROM all_audit_rows WHERE is_v1 AND subject BETWEEN asked.subject AND asked.subject AND id < $3
            ORDER BY subject DESC, id DESC LIMIT $4)
    ) AS latest
    WHERE outcome <> 'dead_letter' AND reason <> 'same_slot' AND (item = ANY($2) OR lacks_item AND outcome = 'forwarded') OFFSET 0
) AS earlier, audit_group_of(earlier)
ORDER BY id DESC
