SELECT date_bin(make_interval(secs => $2), bucket, 'epoch') AS "at!",
    sum(forwarded)::bigint AS "forwarded!", sum(duplicates)::bigint AS "duplicates!"
FROM tallies
WHERE dimension = 'traffic' AND bucket >= $1 AND ($3::text IS NULL OR name = $3)
GROUP BY 1 ORDER BY 1
