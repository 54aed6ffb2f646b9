-- The first byte of a slot's name is its kind: record, page, job, later content (v) or newest version (n).
-- A stretch that is still whole has been added since the split, and so after the request.
WITH changed AS (
    UPDATE slots SET is_forgotten = true, version = NULL
    FROM unnest($1::uuid[], $2::bytea[]) AS asked (asked_run, asked_slot)
    WHERE run = asked_run AND slot = asked_slot AND following IS NULL AND NOT is_forgotten AND substr(slot, 1, 1) <> 'j'
    RETURNING run, slot
)
SELECT count(*) FILTER (WHERE substr(slot, 1, 1) IN ('r', 'p', 'v')) AS "slots!", coalesce(array_agg(DISTINCT run), '{}') AS "runs!" FROM changed
