-- A tick that is still on its way is replaced after 5 s, in case it was never published.
UPDATE clock SET sent = now()
WHERE sent <= now() - make_interval(secs => CASE WHEN sent > passed THEN 5 ELSE $1::float8 END)
RETURNING sent
