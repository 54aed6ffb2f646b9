//! The rows that the two rules read and change.
//!
//! They are read without locks. A write fails with [`Fault::Raced`] if another transaction has
//! added or changed one of its rows meanwhile.

use chrono::{DateTime, Utc};
use sqlx::postgres::PgQueryResult;
use sqlx::query_file;
use uuid::Uuid;

use super::stores::FilterStore;
use super::{Write, column, sparse_column};
use crate::fault::{Fault, Result};
use crate::message::{ContentHash, FlowKey, ItemKey, Key, MessageId, RunKey, Version};
use crate::rules::Stamp;
use crate::rules::filter::{Filter, Memory, MemoryName, Slot, SlotName};

impl<Access> FilterStore<'_, Access> {
    pub async fn load_slots(self, filter: &mut Filter, mut names: Vec<SlotName>) -> Result<()> {
        names.sort_unstable();
        names.dedup();
        let Some((last_run, last_slot)) = names.last() else { return Ok(()) };
        let select = query_file!(
            "src/ledger/sql/slots/read.sql",
            &column(&names, |(run, _)| run.0),
            column(&names, |(_, slot)| slot.as_bytes()) as Vec<&[u8]>,
            last_run.0,
            last_slot.as_bytes(),
        );
        for row in select.fetch_all(self.tx.sql()).await? {
            let slot = Slot {
                item: ItemKey(row.item),
                is_keyless: row.is_keyless.is_some(),
                revision: row.revision,
                expires_at: row.expires_at,
                version: row.version.and_then(Version::parse),
                is_forgotten: row.is_forgotten,
            };
            filter.slots.load(
                (RunKey(row.run), Key::stored(row.slot)),
                slot,
                Some(Stamp(row.stamp)),
            );
        }
        Ok(())
    }

    pub async fn load_memory(self, filter: &mut Filter, mut names: Vec<MemoryName>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        names.sort_unstable();
        names.dedup();
        let select = query_file!(
            "src/ledger/sql/memory/read.sql",
            &column(&names, |(flow, _)| flow.0),
            column(&names, |(_, id)| id.as_bytes()) as Vec<&[u8]>,
        );
        for row in select.fetch_all(self.tx.sql()).await? {
            let memory = Memory {
                content: ContentHash(row.content),
                is_keyless: row.is_keyless.is_some(),
                forwarded_as: MessageId(row.item),
                at: row.at,
                expires_at: row.expires_at,
                version: row.version.and_then(Version::parse),
            };
            if row.has_failed {
                filter.failed.insert(memory.forwarded_as);
            }
            filter.memory.load(
                (FlowKey(row.flow), Key::stored(row.id)),
                memory,
                Some(Stamp(row.stamp)),
            );
        }
        Ok(())
    }
}

impl FilterStore<'_, Write> {
    /// Stores what the batch has changed.
    pub async fn save(self, filter: &Filter) -> Result<()> {
        self.tx.filter().save_slots(&filter.slots.changed()).await?;
        self.tx.filter().save_memory(&filter.memory.changed()).await?;
        if !filter.reports.is_empty() {
            let (records, failed_until): (Vec<_>, Vec<_>) =
                filter.reports.iter().map(|(record, until)| (record.0, *until)).unzip();
            query_file!(
                "src/ledger/sql/memory/note_reports.sql",
                &records,
                failed_until as Vec<Option<DateTime<Utc>>>
            )
            .execute(self.tx.sql())
            .await?;
        }
        Ok(())
    }

    async fn save_slots(self, rows: &[(&SlotName, &Slot, Option<Stamp>)]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let write = query_file!(
            "src/ledger/sql/slots/write.sql",
            &column(rows, |((run, _), ..)| run.0),
            column(rows, |((_, slot), ..)| slot.as_bytes()) as Vec<&[u8]>,
            &column(rows, |(_, slot, _)| slot.item.0),
            &column(rows, |(_, slot, _)| slot.revision),
            sparse_column(rows, |(_, slot, _)| slot.expires_at) as Vec<Option<DateTime<Utc>>>,
            sparse_column(rows, |(_, slot, _)| slot.version.as_ref().map(Version::as_str))
                as Vec<Option<&str>>,
            stamps(rows) as Vec<Option<i64>>,
        );
        check_unraced(rows, write.execute(self.tx.sql()).await)
    }

    async fn save_memory(self, rows: &[(&MemoryName, &Memory, Option<Stamp>)]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let write = query_file!(
            "src/ledger/sql/memory/write.sql",
            &column(rows, |((flow, _), ..)| flow.0),
            column(rows, |((_, id), ..)| id.as_bytes()) as Vec<&[u8]>,
            &column(rows, |(_, memory, _)| memory.content.0),
            sparse_column(rows, |(_, memory, _)| memory.is_keyless.then_some(true))
                as Vec<Option<bool>>,
            column(rows, |(_, memory, _)| memory.forwarded_as.0) as Vec<Uuid>,
            &column(rows, |(_, memory, _)| memory.at),
            &column(rows, |(_, memory, _)| memory.expires_at),
            sparse_column(rows, |(_, memory, _)| memory.version.as_ref().map(Version::as_str))
                as Vec<Option<&str>>,
            stamps(rows) as Vec<Option<i64>>,
        );
        check_unraced(rows, write.execute(self.tx.sql()).await)
    }
}

fn stamps<K, V>(rows: &[(K, V, Option<Stamp>)]) -> Vec<Option<i64>> {
    sparse_column(rows, |(.., stamp)| stamp.map(|stamp| stamp.0))
}

/// `written` counts the rows that were updated.
fn check_unraced<K, V>(
    rows: &[(K, V, Option<Stamp>)],
    written: sqlx::Result<PgQueryResult>,
) -> Result<()> {
    let updates = rows.iter().filter(|(.., stamp)| stamp.is_some()).count();
    match written {
        Ok(written) if written.rows_affected() == updates as u64 => Ok(()),
        Ok(_) => Err(Fault::Raced),
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Err(Fault::Raced),
        Err(error) => Err(error.into()),
    }
}
