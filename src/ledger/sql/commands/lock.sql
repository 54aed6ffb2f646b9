SELECT clock_timestamp() AS "now!" FROM pg_advisory_xact_lock(hashtextextended(current_schema() || ' commands', 0))
