SELECT name, receipts_of,
    keep_until < now()
        AND NOT EXISTS (SELECT FROM lanes WHERE receipts = queue.name OR queue.name = ANY(witnesses))
        AND NOT EXISTS (SELECT FROM state WHERE queue.name = ANY(witnesses)) AS "is_unused!"
FROM broker_queues AS queue
