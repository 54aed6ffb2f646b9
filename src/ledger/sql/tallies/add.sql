INSERT INTO tallies AS known (lane, dimension, name, bucket, forwarded, duplicates, first_duplicate, last_duplicate)
SELECT lane, dimension, name, date_trunc('minute', now(), 'UTC'), forwarded, duplicates,
    CASE WHEN duplicates > 0 THEN now() END, CASE WHEN duplicates > 0 THEN now() END
FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint[]) AS batch (lane, dimension, name, forwarded, duplicates)
ON CONFLICT (dimension, bucket, name, lane) DO UPDATE
SET forwarded = known.forwarded + excluded.forwarded, duplicates = known.duplicates + excluded.duplicates,
    first_duplicate = least(known.first_duplicate, excluded.first_duplicate),
    last_duplicate = greatest(known.last_duplicate, excluded.last_duplicate)
