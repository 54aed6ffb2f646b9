UPDATE added_lanes SET token = gen_random_uuid() WHERE name = $1
