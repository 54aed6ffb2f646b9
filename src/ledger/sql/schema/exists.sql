SELECT count(*) = 3 AS "exists!" FROM pg_tables
WHERE schemaname = $1::text AND tablename IN ('_sqlx_migrations', 'slots', 'dead_letters')
