SELECT asked.key AS "key!"
FROM unnest($2::text[]) AS asked (key)
WHERE EXISTS (SELECT FROM parked WHERE lane = $1 AND NOT waits_for_run AND key = asked.key)
