SELECT name, CASE WHEN $1 <> 'agent' THEN sum(forwarded)::bigint END AS forwarded, sum(duplicates)::bigint AS "duplicates!",
    (extract(epoch FROM max(last_duplicate) - min(first_duplicate)) / nullif(sum(duplicates) - 1, 0))::float8
        AS mean_seconds_between_duplicates,
    count(*) OVER from_last - 1 AS "names_after!",
    (sum(sum(duplicates)) OVER from_last - sum(duplicates))::bigint AS "duplicates_after!"
FROM tallies
WHERE dimension = $1 AND bucket >= $2
GROUP BY name
WINDOW from_last AS (ORDER BY sum(duplicates), sum(forwarded), name DESC)
ORDER BY sum(duplicates) DESC, sum(forwarded) DESC, name
LIMIT $3 OFFSET $4
