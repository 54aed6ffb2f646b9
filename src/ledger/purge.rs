//! Deletes the slots of closed runs and the memory of finished flows, a chunk at a time.

use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::stores::PurgeStore;
use super::{Read, Tx, Write, column};
use crate::fault::Result;
use crate::message::{Key, RunKey, RunName, SlotKey};
use crate::rules::filter::SlotName;

/// Runs that one query reads slots from.
const RUNS_AT_ONCE: usize = 1000;

/// Rows that were just deleted from one run.
#[derive(Debug)]
pub struct Chunk {
    pub run: Uuid,
    slots: Vec<Vec<u8>>,
}

impl Chunk {
    /// The names of their keys in Redis.
    pub fn keys(&self) -> Vec<SlotKey> {
        self.slots.iter().map(|slot| SlotKey::of(RunKey(self.run), slot)).collect()
    }
}

/// A run that a cleanup would purge.
#[derive(Debug)]
pub struct RunToPurge {
    pub key: Uuid,
    pub flow_id: String,
    pub run_id: String,
    pub is_complete: bool,
    /// Its flow would be left with no run that is still open.
    pub is_over: bool,
}

/// Goes through the slots of some runs, a chunk at a time.
pub struct SlotPager {
    /// The last is the one that `after` belongs to.
    runs_left: Vec<Uuid>,
    after: Vec<u8>,
}

impl SlotPager {
    pub fn new(runs: impl IntoIterator<Item = RunKey>) -> Self {
        Self { runs_left: runs.into_iter().map(|run| run.0).collect(), after: Vec::new() }
    }

    /// `None` at the end.
    pub async fn next(&mut self, tx: &mut Tx<Read>, limit: i64) -> Result<Option<Vec<SlotName>>> {
        let runs: Vec<_> = self.runs_left.iter().rev().take(RUNS_AT_ONCE).copied().collect();
        if runs.is_empty() {
            return Ok(None);
        }
        let select = query_file!("src/ledger/sql/slots/page.sql", &runs, &self.after, limit);
        let rows = select.fetch_all(tx.sql()).await?;
        let (runs_done, after) = match rows.last().filter(|_| rows.len() as i64 == limit) {
            Some(last) => (last.number as usize - 1, last.slot.clone()),
            None => (runs.len(), Vec::new()),
        };
        self.runs_left.truncate(self.runs_left.len() - runs_done);
        self.after = after;
        Ok(Some(rows.into_iter().map(|row| (RunKey(row.run), Key::stored(row.slot))).collect()))
    }
}

impl<Access> PurgeStore<'_, Access> {
    /// For a dry run: the unpurged runs among `roots`, or all of `flow_id`'s, with their subflows.
    pub async fn runs_under(
        self,
        roots: &[Uuid],
        flow_id: Option<&str>,
    ) -> Result<Vec<RunToPurge>> {
        let select = query_file_as!(RunToPurge, "src/ledger/sql/runs/under.sql", roots, flow_id);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// Open flows whose id is one of these and then punctuation, as `sync:eu` is to `sync`.
    pub async fn namesakes(self, flow_ids: &[&str]) -> Result<Vec<String>> {
        let select = query_file_scalar!("src/ledger/sql/runs/namesakes.sql", flow_ids as &[&str]);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    pub async fn has_unclosed_runs(self, flow_id: &str) -> Result<bool> {
        Ok(query_file_scalar!("src/ledger/sql/runs/any_unclosed.sql", flow_id)
            .fetch_one(self.tx.sql())
            .await?)
    }

    pub async fn count_memory(self, flow_id: &str) -> Result<i64> {
        let count =
            query_file_scalar!("src/ledger/sql/memory/count.sql", RunName::flow_key(flow_id).0);
        Ok(count.fetch_one(self.tx.sql()).await?)
    }
}

impl PurgeStore<'_, Write> {
    /// Closed runs that still have rows, smallest first so that none waits behind a huge one.
    /// Empty if another worker is purging.
    pub async fn runs_to_purge(self, only: Option<&[i64]>) -> Result<Vec<Uuid>> {
        let select = query_file_scalar!("src/ledger/sql/runs/to_purge.sql", only);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// Deletes up to `limit` rows, from the first runs first.
    pub async fn delete_slots(self, runs: &[Uuid], limit: i64) -> Result<Vec<Chunk>> {
        let delete = query_file_as!(Chunk, "src/ledger/sql/slots/purge.sql", runs, limit);
        Ok(delete.fetch_all(self.tx.sql()).await?)
    }

    /// Adds a chunk's figures to its runs, and marks those that are now empty as purged.
    /// Closes a share of their subflows too.
    pub async fn count_purged(
        self,
        runs: &[Uuid],
        chunks: &[Chunk],
        keys_deleted: &[i64],
        error: Option<String>,
    ) -> Result<()> {
        query_file!("src/ledger/sql/runs/close_subflows.sql", runs).execute(self.tx.sql()).await?;
        query_file!(
            "src/ledger/sql/runs/count_purged.sql",
            runs,
            &column(chunks, |chunk| chunk.run),
            &column(chunks, |chunk| chunk.slots.len() as i64),
            keys_deleted,
            error,
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// Deletes the next chunk of memory for requests that clean a whole flow. False if there is none.
    pub async fn purge_memory(self, only: Option<&[i64]>, limit: i64) -> Result<bool> {
        let lock = query_file!("src/ledger/sql/cleanups/lock_purged.sql", only, true);
        let mut requests = lock.fetch_all(self.tx.sql()).await?;
        requests.sort_by_cached_key(|request| RunName::flow_key(&request.flow_id));
        let mut left = limit;
        for request in &requests {
            let (flow, after) =
                (RunName::flow_key(&request.flow_id), request.forget_after.as_deref());
            let done = self
                .tx
                .forgetting()
                .forget_ids(flow, None, after.unwrap_or_default(), left)
                .await?;
            query_file!(
                "src/ledger/sql/cleanups/count_memory.sql",
                request.id,
                done.rows,
                done.go_on_after
            )
            .execute(self.tx.sql())
            .await?;
            left -= done.rows;
            if left == 0 {
                break;
            }
        }
        Ok(!requests.is_empty())
    }
}
