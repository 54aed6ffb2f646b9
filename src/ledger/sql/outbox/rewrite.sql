UPDATE outbox SET messages = $3, count = $4 WHERE lane = $1 AND position = $2
