SELECT asked.run AS "run!"
FROM unnest($1::uuid[]) AS asked (run)
WHERE EXISTS (SELECT FROM parked WHERE run = asked.run) OR EXISTS (SELECT FROM parked WHERE parent = asked.run)
