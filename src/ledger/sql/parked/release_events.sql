UPDATE parked AS event SET waits_for_run = false
WHERE lane = $1 AND waits_for_run
    AND NOT EXISTS (SELECT FROM parked WHERE run = event.run AND id < event.id)
    AND NOT EXISTS (SELECT FROM parked WHERE parent = event.run AND id < event.id)
