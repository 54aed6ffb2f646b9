SELECT id AS "id!", agent_id AS "agent_id!", command_type AS "command_type!", signature AS "signature!",
    fingerprint, status AS "status!: CommandState", admitted_at AS "admitted_at!", delivery, expires_at, deadline
FROM (
    SELECT * FROM commands WHERE id = ANY($1)
    UNION
    -- Those that may hold back an equal command. The batch can put an end to $4 of them.
    SELECT open.* FROM unnest($2::uuid[], $3::float8[]) AS asked (signature, seconds), LATERAL (
        SELECT * FROM commands
        WHERE signature = asked.signature AND status IN ('pending', 'sent') AND admitted_at > now() - make_interval(secs => seconds)
            AND (status = 'sent' OR delivery IS DISTINCT FROM 'failed' AND (expires_at <= now()) IS NOT TRUE)
        ORDER BY admitted_at DESC LIMIT $4::bigint + 1
    ) AS open
    UNION
    SELECT twin.* FROM unnest($5::uuid[]) AS asked (fingerprint), LATERAL (
        SELECT * FROM commands WHERE fingerprint = asked.fingerprint LIMIT 1
    ) AS twin
) AS related
