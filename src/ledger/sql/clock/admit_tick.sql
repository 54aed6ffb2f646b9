UPDATE ticks SET passed = $2 WHERE lane = $1 AND $2 > passed AND $2 <= clock_timestamp()
