SELECT count(*) AS "count!" FROM audit WHERE at < now() - make_interval(secs => $1) AND partition <> ALL($2)
