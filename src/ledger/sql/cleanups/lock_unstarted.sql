SELECT id, abort, run IS NULL AS "is_for_whole_flow!", requested_at FROM cleanups
WHERE finished_at IS NULL AND started_at IS NULL AND ($1::bigint[] IS NULL OR id = ANY($1))
    AND (abort OR requested_at <= (SELECT passed FROM clock))
LIMIT 20000 FOR UPDATE SKIP LOCKED
