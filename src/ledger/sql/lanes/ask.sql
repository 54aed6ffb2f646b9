UPDATE lanes SET heir = $3, asked_at = now()
WHERE name = $1 AND term = $2 AND owner IS NOT NULL AND (heir IS NULL OR asked_at <= now() - $4::interval)
