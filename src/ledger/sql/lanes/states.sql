SELECT name, term, receipts, witnesses, trouble, written, sent, owner,
    EXISTS (SELECT FROM workers WHERE id = owner AND seen_at > now() - $1::interval) AS "is_owner_alive!",
    CASE WHEN asked_at > now() - $2::interval THEN heir END AS heir
FROM lanes
ORDER BY name
