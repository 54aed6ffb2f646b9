SELECT number FROM audit_partitions
WHERE number < (SELECT max(number) FROM audit_partitions WHERE opens_at < now() - make_interval(secs => $1))
ORDER BY number
