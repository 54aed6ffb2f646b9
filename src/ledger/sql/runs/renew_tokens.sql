UPDATE runs SET token = gen_random_uuid()
WHERE key = ANY(ARRAY(SELECT key FROM runs WHERE key = ANY($1) ORDER BY key FOR UPDATE))
