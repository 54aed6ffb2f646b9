SELECT passed, (SELECT coalesce(max(id), 0) FROM dead_letters) AS "newest_letter!" FROM ticks WHERE lane = 'dead letters'
