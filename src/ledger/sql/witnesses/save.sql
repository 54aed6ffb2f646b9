UPDATE state SET witnesses = $1, witnesses_planted_at = clock_timestamp() RETURNING witnesses_planted_at
