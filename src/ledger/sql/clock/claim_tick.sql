-- A tick that is still on its way is replaced after 5 s, in case it was never published.
UPDATE ticks SET sent = now()
WHERE lane = $1 AND sent <= now() - make_interval(secs => CASE WHEN sent > passed THEN 5 ELSE $2::float8 END)
RETURNING sent
