-- A tick from after the deadline has passed, so no status is still waiting in the queue.
SELECT id FROM commands WHERE deadline <= (SELECT passed FROM ticks WHERE lane = 'commands') ORDER BY deadline LIMIT $1
