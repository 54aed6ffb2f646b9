SELECT tablename::text AS "name!" FROM pg_tables WHERE schemaname = $1::text
