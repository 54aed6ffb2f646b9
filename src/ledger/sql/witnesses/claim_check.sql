UPDATE state SET witnesses_checked_at = now() WHERE witnesses_checked_at <= now() - $1::interval
