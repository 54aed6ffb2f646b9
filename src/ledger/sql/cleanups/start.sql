WITH started AS (UPDATE cleanups SET started_at = now() WHERE id = ANY($1) RETURNING run, flow_id, run_id)
INSERT INTO runs (key, flow_id, run_id, is_awaited) SELECT *, true FROM started WHERE run IS NOT NULL ORDER BY run
ON CONFLICT (key) DO UPDATE SET is_awaited = true
