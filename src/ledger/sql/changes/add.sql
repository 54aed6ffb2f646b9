WITH old AS (DELETE FROM changes WHERE updated_at < now() - interval '1 day')
INSERT INTO changes (action, total, letter, flow_id, run_id) VALUES ($1, $2, $3, $4, $5) RETURNING id
