INSERT INTO unacknowledged VALUES ($1, $2, $3)
ON CONFLICT (queue) DO UPDATE SET batches = excluded.batches, incomplete = excluded.incomplete
