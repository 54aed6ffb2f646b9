SELECT relname::text AS "name!" FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace
WHERE nspname = $1::text AND relkind IN ('r', 'p') AND NOT relispartition
