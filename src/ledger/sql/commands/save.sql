-- New commands are spared the look for a conflict. One that was stored may have expired since it was read.
WITH changed AS NOT MATERIALIZED (
    SELECT unnest($1::text[]) AS id, unnest($2::text[]) AS agent_id, unnest($3::text[]) AS command_type,
        unnest($4::uuid[]) AS signature, unnest($5::uuid[]) AS fingerprint, unnest($6::text[]) AS status,
        unnest($7::timestamptz[]) AS admitted_at, unnest($8::text[]) AS delivery, unnest($9::timestamptz[]) AS expires_at,
        unnest($10::timestamptz[]) AS deadline, unnest($11::bool[]) AS is_new
), added AS (
    INSERT INTO commands (id, agent_id, command_type, signature, fingerprint, status, admitted_at, delivery, expires_at, deadline, updated_at)
    SELECT id, agent_id, command_type, signature, fingerprint, status, admitted_at, delivery, expires_at, deadline, clock_timestamp()
    FROM changed WHERE is_new
)
INSERT INTO commands (id, agent_id, command_type, signature, fingerprint, status, admitted_at, delivery, expires_at, deadline, updated_at)
SELECT id, agent_id, command_type, signature, fingerprint, status, admitted_at, delivery, expires_at, deadline, clock_timestamp()
FROM changed WHERE false = ANY($11) AND NOT is_new
ON CONFLICT (id) DO UPDATE
SET agent_id = excluded.agent_id, command_type = excluded.command_type, signature = excluded.signature,
    status = excluded.status, admitted_at = excluded.admitted_at, delivery = excluded.delivery,
    expires_at = excluded.expires_at, deadline = excluded.deadline, updated_at = excluded.updated_at
