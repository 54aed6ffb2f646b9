-- A lane that is locked is asked for next time.
UPDATE lanes SET heir = $3, asked_at = now()
WHERE name = ANY(ARRAY(
    SELECT name FROM unnest($1::text[], $2::bigint[]) AS asked (name, term) JOIN lanes USING (name, term)
    WHERE owner IS NOT NULL AND (heir IS NULL OR asked_at <= now() - $4::interval)
    FOR UPDATE OF lanes SKIP LOCKED
))
