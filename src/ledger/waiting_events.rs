//! Events that wait for other lanes to send their runs' messages.

use sqlx::{query_file, query_file_scalar};
use uuid::Uuid;

use super::stores::WaitingEventStore;
use super::{Write, column};
use crate::fault::Result;
use crate::message::{LaneName, RunKey};

#[derive(Debug)]
pub struct WaitingEvent {
    pub run: Option<RunKey>,
    pub parent: Option<RunKey>,
    pub lanes: Vec<LaneName>,
    /// One encoded entry.
    pub message: Vec<u8>,
}

impl<Access> WaitingEventStore<'_, Access> {
    pub async fn any(self) -> Result<bool> {
        Ok(query_file_scalar!("src/ledger/sql/waiting_events/any.sql")
            .fetch_one(self.tx.sql())
            .await?)
    }
}

impl WaitingEventStore<'_, Write> {
    /// Each event waits for all that its lanes have in their outboxes now.
    pub async fn add(self, events: &[WaitingEvent]) -> Result<()> {
        let lanes = |event: &WaitingEvent| column(&event.lanes, LaneName::as_str).join(" ");
        query_file!(
            "src/ledger/sql/waiting_events/add.sql",
            column(events, |event| event.run.map(|run| run.0)) as Vec<Option<Uuid>>,
            column(events, |event| event.parent.map(|run| run.0)) as Vec<Option<Uuid>>,
            &column(events, lanes),
            column(events, |event| event.message.as_slice()) as Vec<&[u8]>,
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// Deletes and returns some of the encoded entries that have nothing left to wait for, oldest first.
    pub async fn take_cleared(self) -> Result<Vec<Vec<u8>>> {
        let take = query_file_scalar!("src/ledger/sql/waiting_events/take.sql");
        Ok(take.fetch_all(self.tx.sql()).await?)
    }
}
