-- Whether another row has a slot of one of these rows, which go from a slot in $2 through one in $3.
SELECT EXISTS (
    SELECT FROM unnest($1::uuid[], $2::bytea[], $3::bytea[]) AS own (own_run, first, last), LATERAL (
        SELECT slot, following FROM slots WHERE run = own_run AND slot <= last AND slot <> first ORDER BY slot DESC LIMIT 1
    ) AS other
    WHERE slot_after(slot, cardinality(following)) >= first
) AS "overlaps!"
