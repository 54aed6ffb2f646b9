-- The duplicates stay counted, so that the tables still add up.
WITH gone AS (DELETE FROM tallies WHERE dimension = 'agent' AND name = $1 AND name <> '(erased)' RETURNING *)
INSERT INTO tallies AS known (lane, dimension, bucket, name, forwarded, duplicates)
SELECT lane, dimension, bucket, '(erased)', forwarded, duplicates FROM gone
ON CONFLICT (dimension, bucket, name, lane) DO UPDATE SET duplicates = known.duplicates + excluded.duplicates
