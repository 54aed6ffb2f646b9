-- Notes the transactions that hold vacuum back, and returns those that did so at the last look too.
-- One in another database does that only once it has written. Autovacuum has no user.
UPDATE state AS new SET transactions_looked_at = now(), open_transactions = ARRAY(
    SELECT virtualtransaction FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND granted AND usesysid IS NOT NULL
        AND (backend_xid IS NOT NULL OR (backend_xmin IS NOT NULL AND datname = current_database()))
)
FROM state AS old WHERE new.transactions_looked_at <= now() - $1::interval
RETURNING ARRAY(SELECT unnest(new.open_transactions) INTERSECT SELECT unnest(old.open_transactions)) AS "long!"
