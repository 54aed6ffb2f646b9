-- The trail has no index on time, but its ids follow time to within a transaction's length. This
-- halves the range of ids until it has one that is below every row from $1 on.
WITH RECURSIVE search (low, high) AS (
    SELECT coalesce(min(id), 0), coalesce(max(id), 0) FROM audit
    UNION ALL
    SELECT CASE WHEN is_older THEN middle ELSE low END, CASE WHEN is_older THEN high ELSE middle END
    FROM search, LATERAL (SELECT (low + high) / 2 AS middle) AS half, LATERAL (
        SELECT at < $1::timestamptz - interval '2 minutes' AS is_older FROM audit WHERE id >= middle ORDER BY id LIMIT 1
    ) AS probe
    WHERE high - low > 1
)
SELECT max(low) AS "id!" FROM search
