-- A retired partition is drained once a tick from well after its last input has passed, and all is sent.
SELECT name, kind AS "kind: LaneKind", term, receipts, witnesses, trouble, written, sent, owner,
    coalesce(owner = ANY(ARRAY(SELECT id FROM workers WHERE seen_at > now() - $1::interval)), false) AS "is_owner_alive!",
    CASE WHEN asked_at > now() - $2::interval THEN heir END AS heir,
    retired_at IS NOT NULL AS "is_retired!",
    retired_at IS NOT NULL AND sent = written
        AND EXISTS (SELECT FROM ticks WHERE lane = name AND passed > retired_at + interval '5 seconds' OFFSET 0)
        AND NOT EXISTS (SELECT FROM parked WHERE lane = name OFFSET 0) AS "is_drained!"
FROM lanes
WHERE $3::text IS NULL OR name = $3
ORDER BY name
