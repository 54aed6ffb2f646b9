DELETE FROM audit WHERE id = ANY(ARRAY(SELECT id FROM audit_about($1) LIMIT $2))
