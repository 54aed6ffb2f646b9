-- The role must be the same for a session's query to show, and for the right to end it.
SELECT count(pg_terminate_backend(pid)) AS "ended!" FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND state = 'active'
    AND starts_with(query, $1) AND query_start < now() - $2::interval
