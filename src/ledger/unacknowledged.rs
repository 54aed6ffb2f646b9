//! The batches of an input queue that have committed, and that the broker may deliver again.

use serde::{Deserialize, Serialize};
use sqlx::query_file;
use sqlx::types::Json;

use super::Write;
use super::stores::UnacknowledgedStore;
use crate::fault::Result;
use crate::message::Fingerprint;

/// What a batch is known by when it comes again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdmittedBatch {
    /// Random. It tells two batches with the same messages apart.
    pub id: u64,
    pub count: usize,
    pub first_message: Fingerprint,
    pub all_messages: Fingerprint,
    /// Its messages have no ids and are like recent ones, so new messages could be taken for it.
    #[serde(default)]
    pub may_have_twin: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Unacknowledged {
    /// Oldest first.
    pub batches: Vec<AdmittedBatch>,
    /// Version 1 kept no such list, so what it left unacknowledged is missing from it.
    pub incomplete: bool,
}

impl<Access> UnacknowledgedStore<'_, Access> {
    pub async fn load(self, queue: &str) -> Result<Unacknowledged> {
        let select = query_file!("src/ledger/sql/unacknowledged/load.sql", queue);
        Ok(match select.fetch_optional(self.tx.sql()).await? {
            Some(row) => Unacknowledged { batches: row.batches.0, incomplete: row.incomplete },
            None => Unacknowledged::default(),
        })
    }
}

impl UnacknowledgedStore<'_, Write> {
    pub async fn save(self, queue: &str, list: &Unacknowledged) -> Result<()> {
        let batches = Json(&list.batches);
        query_file!("src/ledger/sql/unacknowledged/save.sql", queue, batches as _, list.incomplete)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }
}
