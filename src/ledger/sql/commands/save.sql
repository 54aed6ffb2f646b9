INSERT INTO commands (id, agent_id, command_type, signature, fingerprint, status, admitted_at, updated_at)
SELECT *, clock_timestamp() FROM unnest($1::text[], $2::text[], $3::text[], $4::uuid[], $5::uuid[], $6::text[], $7::timestamptz[])
ON CONFLICT (id) DO UPDATE SET status = excluded.status, updated_at = excluded.updated_at
