SELECT id AS "id!", agent_id AS "agent_id!", command_type AS "command_type!", signature AS "signature!",
    fingerprint, status AS "status!", admitted_at AS "admitted_at!"
FROM (
    SELECT * FROM commands WHERE id = ANY($1)
    UNION
    SELECT open.* FROM unnest($2::uuid[], $3::float8[]) AS asked (signature, seconds), LATERAL (
        SELECT * FROM commands
        WHERE signature = asked.signature AND status IN ('pending', 'sent') AND admitted_at > now() - make_interval(secs => seconds)
        ORDER BY admitted_at DESC LIMIT $4::bigint + 1
    ) AS open
    UNION
    SELECT twin.* FROM unnest($5::uuid[]) AS asked (fingerprint), LATERAL (
        SELECT * FROM commands WHERE fingerprint = asked.fingerprint LIMIT 1
    ) AS twin
) AS related
