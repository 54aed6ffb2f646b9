SELECT id, ARRAY(SELECT jsonb_object_keys(rules->'lanes')) AS "lanes!"
FROM workers
WHERE seen_at > now() - $1::interval AND problems = '{}'
ORDER BY id
