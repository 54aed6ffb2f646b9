//! What has outlived its retention.

use sqlx::{AssertSqlSafe, query, query_file, query_file_scalar, query_scalar};
use uuid::Uuid;

use super::Write;
use super::stores::ExpiryStore;
use crate::config::Config;
use crate::fault::Result;
use crate::rules::Span;

/// A table whose old rows expire.
#[derive(Clone, Copy, Debug)]
pub struct Expiring {
    pub table: &'static str,
    /// True of an expired row. `$1` is the retention.
    expired: &'static str,
    oldest_first: &'static str,
    retention: Span,
}

impl Expiring {
    pub fn all(config: &Config) -> [Self; 8] {
        let (none, audit) = (Span::seconds(0), config.audit.retention);
        [
            ("memory", "expires_at < now()", "expires_at", none),
            ("failures", "expires_at < now()", "expires_at", none),
            ("commands", "admitted_at < now() - $1", "admitted_at", config.commands.retention),
            ("receipted", "settled_at < now() - $1", "id", Span::hours(24)),
            ("held_stamps", "NOT EXISTS (TABLE holding_queues)", "id", none),
            ("runs", "purged_at < now() - $1 AND NOT EXISTS (SELECT FROM cleanups WHERE id = cleanup AND finished_at IS NULL)", "purged_at", audit),
            ("cleanups", "finished_at < now() - $1", "finished_at", audit),
            ("tallies", "bucket < now() - $1 - interval '1 hour'", "bucket", audit),
        ]
        .map(|(table, expired, oldest_first, retention)| Self { table, expired, oldest_first, retention })
    }

    fn retention(&self) -> std::time::Duration {
        // PostgreSQL's intervals end at microseconds.
        std::time::Duration::from_millis(self.retention.0.as_millis() as u64)
    }
}

impl<Access> ExpiryStore<'_, Access> {
    pub async fn count_rows(self, what: &Expiring) -> Result<i64> {
        let count = format!("SELECT count(*) FROM {} WHERE {}", what.table, what.expired);
        let count = query_scalar(AssertSqlSafe(count)).bind(what.retention());
        Ok(count.fetch_one(self.tx.sql()).await?)
    }

    pub async fn count_slots(self) -> Result<i64> {
        Ok(query_file_scalar!("src/ledger/sql/slots/count_expired.sql")
            .fetch_one(self.tx.sql())
            .await?)
    }

    pub async fn idle_runs(self, idle: Span, limit: i64) -> Result<Vec<Uuid>> {
        let select = query_file_scalar!("src/ledger/sql/runs/idle.sql", idle.as_seconds(), limit);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }
}

impl ExpiryStore<'_, Write> {
    /// Takes or renews the right to expire, for 15 s. With `due_after`, only if the last expiry
    /// ended that long ago, so one that a crash cut short is taken up when its lease runs out.
    pub async fn hold(self, holder: Uuid, due_after: Option<Span>) -> Result<bool> {
        let hold =
            query_file!("src/ledger/sql/expiry/hold.sql", holder, due_after.map(Span::as_seconds));
        let held = hold.execute(self.tx.sql()).await?;
        Ok(held.rows_affected() > 0)
    }

    pub async fn end(self, holder: Uuid) -> Result<()> {
        query_file!("src/ledger/sql/expiry/end.sql", holder).execute(self.tx.sql()).await?;
        Ok(())
    }

    /// Deletes a chunk of the oldest expired rows, passing over any that are in use.
    pub async fn delete_rows(self, what: &Expiring, limit: i64) -> Result<i64> {
        let Expiring { table, expired, oldest_first, .. } = what;
        let delete = format!("DELETE FROM {table} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM {table} WHERE {expired} ORDER BY {oldest_first} LIMIT $2 FOR UPDATE SKIP LOCKED))");
        let deleted = query(AssertSqlSafe(delete))
            .bind(what.retention())
            .bind(limit)
            .execute(self.tx.sql())
            .await?;
        Ok(deleted.rows_affected() as i64)
    }

    /// Deletes a chunk of the expired slots of endless runs. Returns how many, and whether there may be more.
    pub async fn delete_slots(self, limit: i64) -> Result<(i64, bool)> {
        let done =
            query_file!("src/ledger/sql/slots/expire.sql", limit).fetch_one(self.tx.sql()).await?;
        Ok((done.deleted, done.due == limit))
    }

    /// Closes those of the runs that are still idle, each under a cleanup request. Returns the requests.
    pub async fn close_idle_runs(self, keys: &[Uuid], idle: Span) -> Result<Vec<i64>> {
        let close =
            query_file_scalar!("src/ledger/sql/runs/close_idle.sql", keys, idle.as_seconds());
        Ok(close.fetch_all(self.tx.sql()).await?)
    }
}
