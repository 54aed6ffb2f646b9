-- A flows lane ticks every $1 seconds, and so does a retired partition. A lane that has yet to pass
-- a time that something waits for ($3, or $4 for commands) ticks every $2 seconds. A tick that is
-- still on its way is replaced after 5 s, in case it was never published.
UPDATE ticks SET sent = now()
WHERE lane = ANY(ARRAY(
    SELECT lane FROM ticks JOIN served_lanes ON name = lane
    WHERE sent <= now() - make_interval(secs => CASE
        WHEN kind = 'commands' AND (passed < $4) IS NOT TRUE THEN NULL
        WHEN kind = 'plain' AND retired_at IS NULL THEN NULL
        WHEN sent > passed THEN 5
        WHEN kind = 'commands' OR kind = 'flows' AND passed < $3 THEN $2::float8
        WHEN retired_at IS NOT NULL THEN least($1::float8, 2)
        ELSE $1 END)
    FOR UPDATE OF ticks SKIP LOCKED
))
RETURNING lane, sent
