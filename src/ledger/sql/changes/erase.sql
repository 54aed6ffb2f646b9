DELETE FROM changes WHERE strpos(outcomes::text, $1) > 0
