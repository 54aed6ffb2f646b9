SELECT id AS command_id, agent_id, command_type, status AS "status: CommandState", admitted_at, updated_at
FROM commands
WHERE ($1::text IS NULL OR id = $1) AND ($2::text IS NULL OR agent_id = $2)
    AND ($3::text IS NULL OR command_type = $3) AND ($4::text IS NULL OR status = $4)
ORDER BY admitted_at DESC, id DESC LIMIT $5 OFFSET $6
