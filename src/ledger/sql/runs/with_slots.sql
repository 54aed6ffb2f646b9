SELECT key FROM runs WHERE flow_id = $1 AND closed_at IS NULL AND keys > 0 ORDER BY key
