//! The receipt and witness queues that workers have declared.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{query_file, query_file_as, query_file_scalar};

use super::Write;
use super::stores::BrokerQueueStore;
use crate::fault::Result;
use crate::message::LaneName;

/// The witnesses that the lanes share.
#[derive(Clone, Debug, Default)]
pub struct Witnesses {
    pub queues: Vec<String>,
    pub planted_at: DateTime<Utc>,
}

#[derive(Debug)]
pub struct BrokerQueue {
    pub name: String,
    /// The lane whose exchanges it may be bound to.
    pub receipts_of: Option<String>,
    /// No lane relies on it, and no worker is about to.
    pub is_unused: bool,
}

impl<Access> BrokerQueueStore<'_, Access> {
    pub async fn list(self) -> Result<Vec<BrokerQueue>> {
        let select = query_file_as!(BrokerQueue, "src/ledger/sql/broker_queues/all.sql");
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    pub async fn witnesses(self) -> Result<Witnesses> {
        let select = query_file_as!(Witnesses, "src/ledger/sql/witnesses/load.sql");
        Ok(select.fetch_one(self.tx.sql()).await?)
    }
}

impl BrokerQueueStore<'_, Write> {
    /// Must commit before the queues are declared. They are then kept for a minute, or while in use.
    pub async fn add(self, names: &[String], receipts_of: Option<&LaneName>) -> Result<()> {
        query_file!(
            "src/ledger/sql/broker_queues/list.sql",
            names,
            receipts_of.map(LaneName::as_str)
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// This transaction puts the queues to use, so they can go as soon as that ends.
    pub async fn adopt(self, names: &[String]) -> Result<()> {
        query_file!("src/ledger/sql/broker_queues/adopt.sql", names).execute(self.tx.sql()).await?;
        Ok(())
    }

    pub async fn remove(self, names: &[String]) -> Result<()> {
        query_file!("src/ledger/sql/broker_queues/unlist.sql", names)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    pub async fn replace_witnesses(self, queues: Vec<String>) -> Result<Witnesses> {
        self.tx.broker_queues().adopt(&queues).await?;
        let save = query_file_scalar!("src/ledger/sql/witnesses/save.sql", &queues);
        Ok(Witnesses { planted_at: save.fetch_one(self.tx.sql()).await?, queues })
    }

    /// True for one worker in each `period`.
    pub async fn claim_witness_check(self, period: Duration) -> Result<bool> {
        let claim = query_file!("src/ledger/sql/witnesses/claim_check.sql", period as _);
        Ok(claim.execute(self.tx.sql()).await?.rows_affected() > 0)
    }
}
