-- An event is clear when its lanes have sent enough, and nothing of its run or of that run's
-- subflows is parked or waits ahead of it. One about a whole flow waits for all that is ahead.
WITH taken AS (
    DELETE FROM waiting_events WHERE id = ANY(ARRAY(
        SELECT id FROM waiting_events AS event
        WHERE NOT EXISTS (
                SELECT FROM unnest(event.lanes, event.positions) AS awaited (lane, position)
                    JOIN lanes ON name = lane
                WHERE sent < position
            )
            AND NOT EXISTS (SELECT FROM parked WHERE run = event.run OFFSET 0)
            AND NOT EXISTS (SELECT FROM parked WHERE parent = event.run OFFSET 0)
            AND NOT EXISTS (SELECT FROM waiting_events WHERE run = event.run AND id < event.id OFFSET 0)
            AND NOT EXISTS (SELECT FROM waiting_events WHERE parent = event.run AND id < event.id OFFSET 0)
            AND (run IS NOT NULL OR id = (SELECT min(id) FROM waiting_events))
        ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED
    ))
    RETURNING id, message
)
SELECT message AS "message!" FROM taken ORDER BY id
