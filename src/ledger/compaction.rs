//! Writing a table's live rows anew, which leaves its dead ones behind.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor, query_file, query_file_scalar};

use super::Write;
use super::stores::CompactionStore;
use crate::fault::Result;

/// Fewer than this cost nobody anything.
const FEWEST_DEAD_ROWS: i64 = 500;
/// At most half of such a table is live. That much passes through the worker's memory, in about a second.
const LARGEST_TABLE_BYTES: i64 = 64 << 20;
/// Everyone who needs the table waits behind the request for its lock, so that soon gives up.
const LOCK_PATIENCE: &str = "SET LOCAL lock_timeout = '250ms'";
/// If the worker's host vanishes, the server gives the table back within about 10 s.
const HOST_PATIENCE: &str =
    "SET LOCAL tcp_keepalives_idle = 5; SET LOCAL tcp_keepalives_interval = 1;
    SET LOCAL tcp_keepalives_count = 5; SET LOCAL tcp_user_timeout = '10s'";
/// Starts each `COPY`, so that other workers can find it.
const MARK: &str = "/* flowgate compacts a table */";
/// The same as for a frozen worker's idle transaction.
const LONGEST_COPY: Duration = Duration::from_secs(10);

/// The name of one of flowgate's own tables, which is safe to put into SQL.
#[derive(Debug)]
pub struct Table(String);

impl Table {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl CompactionStore<'_, Write> {
    /// The tables that a long transaction has let fill with dead rows. A transaction is long if it is
    /// open at two looks, and the workers together take one look in each `period`.
    pub async fn bloated(self, period: Duration) -> Result<Vec<Table>> {
        let look =
            query_file_scalar!("src/ledger/sql/compaction/long_transactions.sql", period as _);
        let long = look.fetch_optional(self.tx.sql()).await?.unwrap_or_default();
        if long.is_empty() || self.tx.compaction().finds_backup().await? {
            return Ok(Vec::new());
        }
        let select = query_file_scalar!(
            "src/ledger/sql/compaction/bloated.sql",
            &long,
            FEWEST_DEAD_ROWS,
            LARGEST_TABLE_BYTES,
        );
        Ok(select.fetch_all(self.tx.sql()).await?.into_iter().map(Table).collect())
    }

    /// Returns how many rows the table has, or `None` if a backup has begun.
    ///
    /// `FREEZE` shows the rows to every snapshot. Without it an older one would find the table empty.
    pub async fn compact(self, Table(table): &Table) -> Result<Option<u64>> {
        let lock = format!("{LOCK_PATIENCE}; {HOST_PATIENCE}; LOCK TABLE {table}");
        self.tx.sql().execute(AssertSqlSafe(lock)).await?;
        // A backup that begins from here on sees the same rows before and after.
        if self.tx.compaction().finds_backup().await? {
            return Ok(None);
        }

        let (read, mut rows) =
            (format!("{MARK} COPY {table} TO STDOUT (FORMAT binary)"), Vec::new());
        let mut chunks = self.tx.sql().copy_out_raw(&read).await?;
        while let Some(chunk) = chunks.try_next().await? {
            rows.extend_from_slice(&chunk);
        }
        drop(chunks);

        query_file!("src/ledger/sql/compaction/truncate.sql", table).execute(self.tx.sql()).await?;
        let write = format!("{MARK} COPY {table} FROM STDIN (FORMAT binary, FREEZE)");
        let mut copy = self.tx.sql().copy_in_raw(&write).await?;
        copy.read_from(&rows[..]).await?;
        Ok(Some(copy.finish().await?))
    }

    /// `pg_dump` locks every table, but only a moment after it has taken its snapshot.
    async fn finds_backup(self) -> Result<bool> {
        let select = query_file_scalar!("src/ledger/sql/compaction/backup.sql");
        Ok(select.fetch_one(self.tx.sql()).await?)
    }

    /// Ends any compaction whose worker has gone silent, and returns how many those were.
    /// No timeout of PostgreSQL's ends a `COPY` that waits for its client.
    pub async fn end_abandoned(self) -> Result<i64> {
        let end = query_file_scalar!(
            "src/ledger/sql/compaction/end_abandoned.sql",
            MARK,
            LONGEST_COPY as _
        );
        Ok(end.fetch_one(self.tx.sql()).await?)
    }
}
