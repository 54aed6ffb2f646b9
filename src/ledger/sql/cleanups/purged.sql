SELECT cleanup AS "cleanup!", flow_id AS "flow_id!", array_remove(array_agg(DISTINCT run_id), NULL) AS "run_ids!",
    NOT EXISTS (SELECT FROM runs WHERE flow_id = parts.flow_id AND closed_at IS NULL OFFSET 0) AS "is_over!",
    count(closed_at) AS "runs!", sum(keys_deleted)::bigint AS "keys_deleted!", sum(rows_deleted)::bigint AS "rows_deleted!",
    coalesce(min(closed_at), now()) AS "since!", min(purge_error) AS error
FROM (
    SELECT cleanup, flow_id, run_id, keys_deleted, rows_deleted, closed_at, purge_error FROM runs WHERE cleanup = ANY($1)
    UNION ALL SELECT id, flow_id, run_id, 0, 0, NULL, NULL FROM cleanups WHERE id = ANY($1)
) AS parts
GROUP BY cleanup, flow_id
ORDER BY cleanup
