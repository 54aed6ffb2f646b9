DELETE FROM commands WHERE id = $1 OR agent_id = $1
