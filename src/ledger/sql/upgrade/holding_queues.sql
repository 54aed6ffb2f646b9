SELECT name, horizon FROM holding_queues WHERE lane = $1 ORDER BY name
