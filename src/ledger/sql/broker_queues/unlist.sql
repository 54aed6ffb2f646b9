DELETE FROM broker_queues WHERE name = ANY($1)
