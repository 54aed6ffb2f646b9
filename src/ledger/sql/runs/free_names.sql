DELETE FROM runs WHERE cleanup = ANY($1) AND restarts
