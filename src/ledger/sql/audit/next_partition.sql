-- The number for a new partition, if the newest has rows and has been open for $1 seconds.
SELECT number + 1 AS "number!" FROM (SELECT * FROM audit_partitions ORDER BY number DESC LIMIT 1) AS newest
WHERE opens_at <= now() - make_interval(secs => $1)
    AND (SELECT true FROM audit_groups WHERE partition = number ORDER BY batch DESC LIMIT 1)
