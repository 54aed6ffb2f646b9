UPDATE changes SET done = $2, outcomes = $3, error = $4, updated_at = now() WHERE id = $1
