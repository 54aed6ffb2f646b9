UPDATE clock SET passed = $1 WHERE $1 > passed AND $1 <= clock_timestamp()
