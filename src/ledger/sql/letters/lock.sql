SELECT id FROM dead_letters WHERE id = ANY($1) ORDER BY id FOR UPDATE
