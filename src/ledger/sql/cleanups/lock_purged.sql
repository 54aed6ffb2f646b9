-- Requests whose runs are all purged, and that have ($2) or have not memory left to delete.
SELECT id, flow_id AS "flow_id!", forget_after FROM cleanups
WHERE finished_at IS NULL AND started_at IS NOT NULL AND (forget_after IS NOT NULL) = $2 AND id = ANY(ARRAY(
    SELECT id FROM purged_cleanups WHERE ($1::bigint[] IS NULL OR id = ANY($1)) AND (forget_after IS NOT NULL) = $2 LIMIT 500
))
FOR UPDATE SKIP LOCKED
