//! Old rows leave the audit trail a partition at a time. Those that no partition takes along in time are deleted.

use sqlx::{query_file, query_file_scalar};

use super::Write;
use super::stores::AuditStore;
use crate::fault::Result;
use crate::rules::Span;

/// How many partitions the retention is cut into. By default each holds a day.
const PARTITIONS: f64 = 30.0;

fn partition_seconds(retention: Span) -> f64 {
    retention.as_seconds() / PARTITIONS
}

/// A row that is this old has missed the drop of its partition. The retention may have been
/// shortened, or a backup may be reading the trail.
fn overdue_seconds(retention: Span) -> f64 {
    retention.as_seconds() + 2.0 * partition_seconds(retention)
}

impl<Access> AuditStore<'_, Access> {
    /// The partitions whose every row has expired, oldest first.
    pub async fn expired_partitions(self, retention: Span) -> Result<Vec<i32>> {
        let select = query_file_scalar!(
            "src/ledger/sql/audit/expired_partitions.sql",
            retention.as_seconds()
        );
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    pub async fn count_overdue(self, retention: Span, outside_partitions: &[i32]) -> Result<i64> {
        let count = query_file_scalar!(
            "src/ledger/sql/audit/count_expired.sql",
            overdue_seconds(retention),
            outside_partitions
        );
        Ok(count.fetch_one(self.tx.sql()).await?)
    }
}

impl AuditStore<'_, Write> {
    /// Does nothing until the newest partition has had its share of the retention.
    pub async fn open_partition(self, retention: Span) -> Result<()> {
        let next = query_file_scalar!(
            "src/ledger/sql/audit/next_partition.sql",
            partition_seconds(retention)
        );
        if let Some(number) = next.fetch_optional(self.tx.sql()).await? {
            query_file!("src/ledger/sql/audit/open_partition.sql", number)
                .execute(self.tx.sql())
                .await?;
        }
        Ok(())
    }

    /// False if a long transaction is using the trail.
    pub async fn drop_partition(self, number: i32) -> Result<bool> {
        let delete = query_file!("src/ledger/sql/audit/drop_partition.sql", number);
        Ok(delete.execute(self.tx.sql()).await?.rows_affected() > 0)
    }

    /// Deletes a chunk of the oldest overdue rows, and the rest of their batches.
    pub async fn delete_overdue(self, retention: Span, limit: i64) -> Result<i64> {
        let delete = query_file_scalar!(
            "src/ledger/sql/audit/expire.sql",
            overdue_seconds(retention),
            limit
        );
        Ok(delete.fetch_one(self.tx.sql()).await?)
    }
}
