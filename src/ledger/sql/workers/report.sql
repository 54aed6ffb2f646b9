WITH gone AS (
    DELETE FROM workers
    WHERE id IN (SELECT id FROM workers WHERE id <> $1 AND seen_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED)
)
INSERT INTO workers (id, host, problems, rules) VALUES ($1, $2, $3, $4)
ON CONFLICT (id) DO UPDATE SET seen_at = now(), problems = excluded.problems
