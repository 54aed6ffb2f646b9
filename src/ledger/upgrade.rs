//! What version 1 recorded about the messages in its holding queues.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::Write;
use super::stores::UpgradeStore;
use crate::fault::Result;
use crate::message::LaneName;

/// A holding queue that has yet to be emptied.
#[derive(Debug)]
pub struct HoldingQueue {
    /// After the namespace.
    pub name: String,
    /// Stamps from before it may have been pruned.
    pub horizon: DateTime<Utc>,
}

impl<Access> UpgradeStore<'_, Access> {
    pub async fn holding_queues(self, lane: &LaneName) -> Result<Vec<HoldingQueue>> {
        let select = query_file_as!(
            HoldingQueue,
            "src/ledger/sql/upgrade/holding_queues.sql",
            lane.as_str()
        );
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// Those of the stamps whose transactions committed.
    pub async fn committed_stamps(self, stamps: &[Uuid]) -> Result<HashSet<Uuid>> {
        let select = query_file_scalar!("src/ledger/sql/upgrade/committed.sql", stamps);
        Ok(select.fetch_all(self.tx.sql()).await?.into_iter().collect())
    }
}

impl UpgradeStore<'_, Write> {
    pub async fn holding_queue_emptied(self, name: &str) -> Result<()> {
        query_file!("src/ledger/sql/upgrade/emptied.sql", name).execute(self.tx.sql()).await?;
        Ok(())
    }
}
