INSERT INTO broker_queues SELECT unnest($1::text[]), $2, now() + interval '1 minute'
