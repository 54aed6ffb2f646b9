UPDATE expiry SET holder = $1, held_until = now() + interval '15 seconds'
WHERE (holder = $1 OR held_until <= now()) AND ($2::float8 IS NULL OR last_done <= now() - make_interval(secs => $2))
