INSERT INTO parked (lane, key, run, parent, waits_for_run, message, public_id, admitted_at, expires_at)
SELECT $1, key, run, parent, waits_for_run, message, public_id,
    clock_timestamp() - make_interval(secs => age), clock_timestamp() + make_interval(secs => expiration - age)
FROM unnest($2::text[], $3::uuid[], $4::uuid[], $5::bool[], $6::bytea[], $7::float8[], $8::float8[], $9::text[])
    AS new (key, run, parent, waits_for_run, message, age, expiration, public_id)
