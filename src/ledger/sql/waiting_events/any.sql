SELECT EXISTS (TABLE waiting_events) AS "any!"
