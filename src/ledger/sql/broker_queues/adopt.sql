UPDATE broker_queues SET keep_until = '-infinity' WHERE name = ANY($1)
