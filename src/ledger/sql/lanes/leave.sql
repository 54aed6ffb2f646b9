-- After a clean end there are no receipts to read, and the heir has a moment to itself.
UPDATE lanes
SET owner = NULL, asked_at = now(),
    heir = CASE WHEN asked_at > now() - interval '30 seconds' THEN heir END,
    receipts = CASE WHEN NOT $3 THEN receipts END,
    witnesses = CASE WHEN $3 THEN '{}' ELSE witnesses END
WHERE name = $1 AND term = $2
