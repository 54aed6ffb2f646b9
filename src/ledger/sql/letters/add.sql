INSERT INTO dead_letters (reason, cause, detail, routing_key, flow_id, run_id, admitted, queue, fingerprint, properties, body, lane, parent, public_id)
SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[],
    $7::bool[], $8::text[], $9::uuid[], $10::bytea[], $11::bytea[], $12::text[], $13::uuid[], $14::text[])
ON CONFLICT DO NOTHING
