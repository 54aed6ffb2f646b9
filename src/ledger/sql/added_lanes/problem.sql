UPDATE added_lanes SET problem = $2 WHERE name = $1 AND problem IS DISTINCT FROM $2
