SELECT count(*) AS "count!" FROM memory WHERE flow = $1
