SELECT id AS "id!", octet_length(body) + octet_length(properties) AS "size!" FROM matching_letters($1, $2, $3) ORDER BY id
