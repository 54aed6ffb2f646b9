//! Where messages that were put in an outbox have ended up.

use chrono::{DateTime, Utc};
use sqlx::{query_file_as, query_file_scalar};

use super::stores::WhereaboutsStore;
use crate::fault::Result;
use crate::message::Reason;

/// A message that has become a dead letter.
pub struct Returned {
    pub public_id: String,
    pub letter: i64,
    pub reason: Reason,
    pub detail: String,
}

impl<Access> WhereaboutsStore<'_, Access> {
    /// Those of the messages that have become letters since then.
    pub async fn returned(
        self,
        public_ids: &[&str],
        since: DateTime<Utc>,
    ) -> Result<Vec<Returned>> {
        let select = query_file_as!(
            Returned,
            "src/ledger/sql/letters/returned.sql",
            public_ids as &[&str],
            since
        );
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    pub async fn parked_among(self, public_ids: &[&str]) -> Result<Vec<String>> {
        let select = query_file_scalar!("src/ledger/sql/parked/among.sql", public_ids as &[&str]);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// How many events from up to then still wait for their lanes.
    pub async fn events_waiting_since(self, time: DateTime<Utc>) -> Result<i64> {
        let count = query_file_scalar!("src/ledger/sql/waiting_events/count_since.sql", time);
        Ok(count.fetch_one(self.tx.sql()).await?)
    }

    /// The latest tick that has come through `NS.dead`, and the id of the newest letter.
    pub async fn dead_queue_progress(self) -> Result<(DateTime<Utc>, i64)> {
        let row = sqlx::query_file!("src/ledger/sql/clock/dead_queue.sql")
            .fetch_one(self.tx.sql())
            .await?;
        Ok((row.passed, row.newest_letter))
    }
}
