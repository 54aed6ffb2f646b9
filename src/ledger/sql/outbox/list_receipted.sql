-- Keeps the batches before position $3, and the first $5 messages of that one, which are in $4.
INSERT INTO receipted (lane, term, admitted_at, is_events, messages, count)
SELECT lane, $2, admitted_at, is_events,
    CASE WHEN position = $3 THEN $4 ELSE messages END,
    CASE WHEN position = $3 THEN $5 ELSE count END
FROM outbox
WHERE lane = $1 AND position <= $3 AND count > 0
ORDER BY position
