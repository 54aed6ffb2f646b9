-- The rows that may be the originals of duplicates, newest first. Each duplicate gives an id ($1), and perhaps an x-flowgate-id ($2).
-- `BETWEEN` in place of `=` leaves the planner one index that gives the order.
SELECT id AS "id!", at AS "at!", asked.subject AS "subject!", item, kind AS "kind!", flow_id, run_id, lane,
    outcome = 'forwarded' AS "is_forwarded!"
FROM (
    SELECT subject, bool_or(item IS NULL) AS lacks_item FROM unnest($1::text[], $2::uuid[]) AS clue (subject, item) GROUP BY subject
) AS asked, LATERAL (
    SELECT * FROM audit WHERE subject BETWEEN asked.subject AND asked.subject AND id < $3 ORDER BY subject DESC, batch DESC LIMIT $4
) AS earlier
WHERE outcome <> 'dead_letter' AND reason <> 'same_slot' AND (item = ANY($2) OR lacks_item AND outcome = 'forwarded')
ORDER BY id DESC
