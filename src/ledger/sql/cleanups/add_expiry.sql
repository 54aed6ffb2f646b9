INSERT INTO cleanups (trigger, finished_at, rows_deleted, duration_ms) VALUES ('schedule', now(), $1, $2) RETURNING id
