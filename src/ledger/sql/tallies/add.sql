INSERT INTO tallies AS known
SELECT dimension, date_trunc(CASE dimension WHEN 'traffic' THEN 'minute' ELSE 'hour' END, now(), 'UTC'),
    name, forwarded, duplicates, CASE WHEN duplicates > 0 THEN now() END, CASE WHEN duplicates > 0 THEN now() END
FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[]) AS batch (dimension, name, forwarded, duplicates)
ON CONFLICT (dimension, bucket, name) DO UPDATE
SET forwarded = known.forwarded + excluded.forwarded, duplicates = known.duplicates + excluded.duplicates,
    first_duplicate = least(known.first_duplicate, excluded.first_duplicate),
    last_duplicate = greatest(known.last_duplicate, excluded.last_duplicate)
