SELECT true AS locked FROM pg_advisory_xact_lock(hashtextextended(current_schema() || ' lane ' || $1, 0))
