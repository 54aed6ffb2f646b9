-- A commit whose answer was lost may have moved `sent` further already.
WITH lane AS (
    UPDATE lanes AS new SET sent = greatest(new.sent, $3), trouble = $4, witnesses = $5
    FROM lanes AS old
    WHERE new.name = $1 AND new.term = $2 AND old.name = $1
    RETURNING old.sent AS sent_before
), confirmed AS (
    DELETE FROM outbox WHERE lane = $1 AND position > (SELECT sent_before FROM lane) AND position <= $3
)
SELECT EXISTS (SELECT FROM lane) AS "is_owner!"
