-- The trail has no index on time, but its batches follow time to within a transaction's length. This
-- halves the range of batches until it has one that is below every row from $1 on.
WITH RECURSIVE search (low, high) AS (
    SELECT coalesce((SELECT batch FROM all_audit_groups ORDER BY batch LIMIT 1), 0),
        coalesce((SELECT batch FROM all_audit_groups ORDER BY batch DESC LIMIT 1), 0)
    UNION ALL
    SELECT CASE WHEN is_older THEN middle ELSE low END, CASE WHEN is_older THEN high ELSE middle END
    FROM search, LATERAL (SELECT (low + high) / 2 AS middle) AS half, LATERAL (
        SELECT at < $1::timestamptz - interval '2 minutes' AS is_older FROM all_audit_groups WHERE batch >= middle ORDER BY batch LIMIT 1
    ) AS probe
    WHERE high - low > 1
)
SELECT max(low) AS "batch!" FROM search
