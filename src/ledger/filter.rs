//! Claims under the two rules. A twin in another transaction waits on the row until this one ends.

use std::collections::HashSet;

use sqlx::{query_file, query_file_scalar};
use uuid::Uuid;

use super::{Tx, column};
use crate::fault::Result;
use crate::message::{FlowMessage, ItemKey, Key, MessageId};
use crate::rules::FlowSettings;
use crate::rules::claims::Recall;

impl Tx {
    /// Claims each slot for the first message that names it. Returns the winners' digests.
    pub async fn claim_slots(
        &mut self,
        mut messages: Vec<&FlowMessage>,
    ) -> Result<HashSet<ItemKey>> {
        if messages.is_empty() {
            return Ok(HashSet::new());
        }
        messages.sort_by_key(|message| (message.run, &message.item.slot));
        let claim = query_file_scalar!(
            "src/ledger/sql/slots/claim.sql",
            &column(&messages, |message| message.run.0),
            &column(&messages, |message| message.item.digest.0),
            column(&messages, |message| message.item.slot.as_bytes()) as Vec<&[u8]>,
        );
        Ok(claim.fetch_one(self.sql()).await?.into_iter().map(ItemKey).collect())
    }

    /// For messages whose slot was taken: returns the digests of those that it has not had.
    pub async fn claim_revisions(
        &mut self,
        mut messages: Vec<&FlowMessage>,
    ) -> Result<HashSet<ItemKey>> {
        if messages.is_empty() {
            return Ok(HashSet::new());
        }
        messages.sort_unstable_by_key(|message| (message.run, message.item.digest));
        let revisions = column(&messages, |message| Key::revision(message.item.digest));
        let claim = query_file_scalar!(
            "src/ledger/sql/slots/claim_revisions.sql",
            &column(&messages, |message| message.run.0),
            &column(&messages, |message| message.item.digest.0),
            column(&messages, |message| message.item.slot.as_bytes()) as Vec<&[u8]>,
            column(&revisions, Key::as_bytes) as Vec<&[u8]>,
        );
        Ok(claim.fetch_one(self.sql()).await?.into_iter().map(ItemKey).collect())
    }

    /// Has rule 2 forget the records that these reports say have failed, until one says `ok`.
    pub async fn note_reports(
        &mut self,
        reports: &[&FlowMessage],
        settings: &FlowSettings,
    ) -> Result<()> {
        if reports.is_empty() {
            return Ok(());
        }
        query_file!(
            "src/ledger/sql/memory/note_reports.sql",
            column(reports, |report| report.item.reports_on.map(|id| id.0)) as Vec<Option<Uuid>>,
            &column(reports, |report| settings.memory(&report.name.flow_id).as_seconds()),
            &column(reports, |report| report.item.failed),
        )
        .execute(self.sql())
        .await?;
        Ok(())
    }

    /// Remembers each message that differs from the memory of its id, or every one if `regardless`.
    /// Returns the public ids of those remembered. The ids must be distinct and sorted.
    pub async fn remember(
        &mut self,
        recalls: &[Recall<'_>],
        settings: &FlowSettings,
        regardless: bool,
    ) -> Result<HashSet<MessageId>> {
        if recalls.is_empty() {
            return Ok(HashSet::new());
        }
        let remember = query_file_scalar!(
            "src/ledger/sql/memory/remember.sql",
            &column(recalls, |recall| recall.flow.0),
            column(recalls, |recall| recall.id.as_bytes()) as Vec<&[u8]>,
            &column(recalls, |recall| recall.message.item.content.0),
            &column(recalls, |recall| recall.message.public_id().0),
            &column(recalls, |recall| settings.memory(&recall.message.name.flow_id).as_seconds()),
            regardless,
        );
        Ok(remember.fetch_one(self.sql()).await?.into_iter().map(MessageId).collect())
    }
}
