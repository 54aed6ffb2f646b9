UPDATE expiry SET holder = NULL, held_until = now(), last_done = now() WHERE holder = $1
