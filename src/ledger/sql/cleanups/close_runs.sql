UPDATE runs SET closed_at = now(), cleanup = request
FROM unnest($1::uuid[], $2::bigint[]) AS due (key, request)
WHERE runs.key = due.key
