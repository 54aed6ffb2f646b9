-- Locks the runs themselves too, in one order with their subflows. Whoever closes a subflow locks its
-- parent, so a second set of locks would deadlock with that.
UPDATE runs SET closed_at = now(), cleanup = (SELECT cleanup FROM runs AS above WHERE above.key = runs.parent)
WHERE key = ANY(ARRAY(
    SELECT key FROM (
        SELECT key, closed_at FROM runs WHERE key = ANY($1::uuid[] || ARRAY(
            SELECT below.key FROM unnest($1::uuid[]) AS above, LATERAL (
                SELECT key FROM runs WHERE parent = above AND closed_at IS NULL OFFSET 0
            ) AS below LIMIT 5000
        ))
        ORDER BY key OFFSET 0 FOR UPDATE
    ) AS locked
    WHERE closed_at IS NULL
))
