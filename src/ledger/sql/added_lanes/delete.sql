DELETE FROM added_lanes WHERE name = $1
