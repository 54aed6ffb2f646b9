-- Slots stop expiring once their run has a total, or is being cleaned.
WITH due AS (
    SELECT slots.ctid AS row, run, EXISTS (SELECT FROM runs WHERE key = run AND expected IS NULL AND closed_at IS NULL) AS is_endless
    FROM slots WHERE expires_at < now() ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
), kept AS (
    UPDATE slots SET expires_at = NULL WHERE ctid = ANY(ARRAY(SELECT row FROM due WHERE NOT is_endless))
), gone AS (
    DELETE FROM slots WHERE ctid = ANY(ARRAY(SELECT row FROM due WHERE is_endless)) RETURNING run
), counted AS (
    UPDATE runs SET keys = keys - rows FROM (SELECT run, count(*) AS rows FROM gone GROUP BY run ORDER BY run) AS by_run WHERE key = run
)
SELECT count(*) AS "due!", count(*) FILTER (WHERE is_endless) AS "deleted!" FROM due
