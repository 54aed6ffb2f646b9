SELECT name, token FROM added_lanes
