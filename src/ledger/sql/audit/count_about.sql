SELECT count(*) AS "count!" FROM audit_about($1)
