SELECT count(*) AS "count!" FROM waiting_events WHERE queued_at <= $1
