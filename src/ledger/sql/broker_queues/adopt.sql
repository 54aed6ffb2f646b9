-- Many lanes adopt the shared witnesses at once. Those are adopted already, so their rows are not locked again.
UPDATE broker_queues SET keep_until = '-infinity' WHERE name = ANY($1) AND keep_until <> '-infinity'
