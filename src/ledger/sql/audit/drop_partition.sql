DELETE FROM audit_partitions WHERE number = $1
