INSERT INTO cleanups (trigger, flow_id, abort, run_id, run)
SELECT $1, $2, $3, $4, $5
WHERE $1 = 'operator' OR NOT EXISTS (SELECT FROM runs WHERE key = $5 AND closed_at IS NOT NULL)
ON CONFLICT (run) WHERE finished_at IS NULL DO UPDATE SET abort = cleanups.abort OR excluded.abort
RETURNING id
