SELECT count(*) AS "count!" FROM slots JOIN runs ON key = run WHERE expires_at < now() AND expected IS NULL AND closed_at IS NULL
