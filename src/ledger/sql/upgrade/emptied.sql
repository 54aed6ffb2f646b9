DELETE FROM holding_queues WHERE name = $1
