SELECT id FROM held_stamps WHERE id = ANY($1) AND committed
