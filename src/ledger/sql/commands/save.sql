INSERT INTO commands (id, agent_id, command_type, signature, fingerprint, status, admitted_at, delivery, expires_at, deadline, updated_at)
SELECT *, clock_timestamp()
FROM unnest($1::text[], $2::text[], $3::text[], $4::uuid[], $5::uuid[], $6::text[], $7::timestamptz[], $8::text[], $9::timestamptz[], $10::timestamptz[])
ON CONFLICT (id) DO UPDATE
SET agent_id = excluded.agent_id, command_type = excluded.command_type, signature = excluded.signature,
    status = excluded.status, admitted_at = excluded.admitted_at, delivery = excluded.delivery,
    expires_at = excluded.expires_at, deadline = excluded.deadline, updated_at = excluded.updated_at
