SELECT id, action AS "action: Action", flow_id, run_id, total, done, outcomes AS "outcomes: _", error,
    updated_at > now() - interval '10 seconds' AS "is_attended!"
FROM changes
WHERE id = $1 OR letter = $2 OR $1 IS NULL AND $2 IS NULL AND outcomes IS NULL AND updated_at > now() - interval '1 hour'
ORDER BY id DESC
