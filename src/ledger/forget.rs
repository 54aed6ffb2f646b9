//! Makes the rules forget what they have seen, a chunk at a time. No run's counts change.

use std::collections::HashSet;

use sqlx::{query_file, query_file_scalar};

use super::stores::ForgettingStore;
use super::{Write, column};
use crate::fault::Result;
use crate::message::{FlowKey, ItemKey, Key, MessageId, RunKey, RunName};
use crate::rules::filter::SlotName;

/// What one chunk came to.
#[derive(Default)]
pub struct Forgot {
    pub rows: i64,
    /// Where the next chunk begins. `None` after the last.
    pub go_on_after: Option<Vec<u8>>,
}

impl<Access> ForgettingStore<'_, Access> {
    /// The flow's runs that have slots and are not closed, sorted.
    pub async fn runs_with_slots(self, flow_id: &str) -> Result<Vec<RunKey>> {
        let select = query_file_scalar!("src/ledger/sql/runs/with_slots.sql", flow_id);
        Ok(select.fetch_all(self.tx.sql()).await?.into_iter().map(RunKey).collect())
    }

    /// The slots that messages with this id have filled under a `seq`, in some of the flow's runs.
    /// The audit trail leads to them. `runs` must be sorted.
    pub async fn audited_slots(
        self,
        flow_id: &str,
        id: &str,
        runs: &[RunKey],
    ) -> Result<Vec<SlotName>> {
        let select = query_file!("src/ledger/sql/audit/items_by_run.sql", flow_id, id);
        let mut names = Vec::new();
        for audited in select.fetch_all(self.tx.sql()).await? {
            let run = RunName::new(flow_id, audited.run_id).key();
            if runs.binary_search(&run).is_err() {
                continue;
            }
            let select = query_file!("src/ledger/sql/slots/like_items.sql", run.0, &audited.items);
            let ids: HashSet<_> = audited.items.iter().map(|&id| MessageId(id).tail()).collect();
            for row in select.fetch_all(self.tx.sql()).await? {
                let item = ItemKey(row.item).at_revision(row.revision);
                if ids.contains(&MessageId(item.0).tail()) {
                    names.push((run, Key::stored(row.slot)));
                }
            }
        }
        Ok(names)
    }
}

impl ForgettingStore<'_, Write> {
    /// Deletes a flow's or a plain lane's memory of these ids, or a chunk of all of it.
    pub async fn forget_ids(
        self,
        owner: FlowKey,
        only: Option<&[Key]>,
        after: &[u8],
        limit: i64,
    ) -> Result<Forgot> {
        let only = only.map(|keys| column(keys, Key::as_bytes));
        let delete = query_file!(
            "src/ledger/sql/memory/forget.sql",
            owner.0,
            only as Option<Vec<&[u8]>>,
            after,
            limit
        );
        let done = delete.fetch_one(self.tx.sql()).await?;
        Ok(Forgot { rows: done.rows, go_on_after: done.last })
    }

    /// Voids a plain lane's marks in Redis.
    pub async fn renew_lane_token(self, lane: &str) -> Result<()> {
        query_file!("src/ledger/sql/added_lanes/renew_token.sql", lane)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    /// Marks those of the slots that exist as forgotten, and voids their runs' marks in Redis.
    /// Returns how many of them held a record or page.
    pub async fn forget_slots(self, names: &[SlotName]) -> Result<i64> {
        let runs = column(names, |(run, _)| run.0);
        let slots = column(names, |(_, slot)| slot.as_bytes());
        query_file!("src/ledger/sql/slots/split.sql", &runs, &slots as &[&[u8]])
            .execute(self.tx.sql())
            .await?;
        let update = query_file!("src/ledger/sql/slots/forget.sql", &runs, &slots as &[&[u8]]);
        let done = update.fetch_one(self.tx.sql()).await?;
        query_file!("src/ledger/sql/runs/renew_tokens.sql", &done.runs)
            .execute(self.tx.sql())
            .await?;
        Ok(done.slots)
    }
}
