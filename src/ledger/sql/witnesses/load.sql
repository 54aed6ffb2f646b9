SELECT witnesses AS queues, greatest(witnesses_planted_at, 'epoch') AS "planted_at!" FROM state
