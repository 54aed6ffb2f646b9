SELECT reason AS "reason!: Reason", cause AS "cause!", count(*) AS "count!",
    min(at) AS "first_at!", max(at) AS "last_at!", max(id) AS "last_id!"
FROM matching_letters($1, $2, $3)
GROUP BY reason, cause
ORDER BY count(*) DESC, reason, cause
