UPDATE runs
SET keys = keys - coalesce(rows, 0), rows_deleted = rows_deleted + coalesce(rows, 0), keys_deleted = keys_deleted + coalesce(redis_keys, 0),
    purge_error = CASE WHEN rows > 0 THEN coalesce($5, purge_error) ELSE purge_error END,
    purged_at = coalesce(purged_at, CASE WHEN NOT EXISTS (SELECT FROM slots WHERE run = runs.key OFFSET 0)
        AND NOT EXISTS (SELECT FROM runs AS below WHERE parent = runs.key AND closed_at IS NULL OFFSET 0) THEN now() END)
FROM (
    SELECT key, sum(rows)::bigint AS rows, sum(redis_keys)::bigint AS redis_keys FROM (
        SELECT unnest($1::uuid[]) AS key, NULL::bigint AS rows, NULL::bigint AS redis_keys
        UNION ALL SELECT * FROM unnest($2::uuid[], $3::bigint[], $4::bigint[])
    ) AS parts
    GROUP BY key
) AS chunk
WHERE runs.key = chunk.key
