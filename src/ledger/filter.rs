//! The rows that the two rules read and change.
//!
//! They are read without locks. A write fails with [`Fault::Raced`] if another transaction has
//! added or changed one of its rows meanwhile.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use sqlx::postgres::PgQueryResult;
use sqlx::{query_file, query_file_scalar};
use uuid::Uuid;

use super::stores::FilterStore;
use super::stretches::{self, ChangedSlot};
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

    /// Fails if another transaction has filled one of the slots that this one has added to these runs.
    /// The runs must be locked by now.
    pub async fn check_added_slots(self, filter: &Filter, runs: &HashSet<RunKey>) -> Result<()> {
        let mut slots = filter.slots.changed();
        slots.retain(|((run, key), _, stamp)| {
            runs.contains(run) && key.is_seq_number() && stamp.is_none()
        });
        if slots.is_empty() {
            return Ok(());
        }
        let ends = column(&stretches::by_row(&slots), |row| (row[0].0, row[row.len() - 1].0));
        let overlap = query_file_scalar!(
            "src/ledger/sql/slots/overlap.sql",
            &column(&ends, |((run, _), _)| run.0),
            column(&ends, |((_, first), _)| first.as_bytes()) as Vec<&[u8]>,
            column(&ends, |(_, (_, last))| last.as_bytes()) as Vec<&[u8]>,
        );
        if overlap.fetch_one(self.tx.sql()).await? { Err(Fault::Raced) } else { Ok(()) }
    }

    async fn save_slots(self, slots: &[ChangedSlot<'_>]) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let (mut rows, mut following, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for row in stretches::by_row(slots) {
            let first = following.len() as i32 + 1;
            rows.push(row[0]);
            following.extend(row[1..].iter().map(|(_, slot, _)| slot.item.0));
            places.push((row.len() > 1).then_some((first, following.len() as i32)));
        }
        let write = query_file!(
            "src/ledger/sql/slots/write.sql",
            &column(&rows, |((run, _), ..)| run.0),
            column(&rows, |((_, slot), ..)| slot.as_bytes()) as Vec<&[u8]>,
            &column(&rows, |(_, slot, _)| slot.item.0),
            &column(&rows, |(_, slot, _)| slot.revision),
            sparse_column(&rows, |(_, slot, _)| slot.expires_at) as Vec<Option<DateTime<Utc>>>,
            sparse_column(&rows, |(_, slot, _)| slot.version.as_ref().map(Version::as_str))
                as Vec<Option<&str>>,
            stamps(&rows) as Vec<Option<i64>>,
            sparse_column(&places, |place| place.map(|(first, _)| first)) as Vec<Option<i32>>,
            sparse_column(&places, |place| place.map(|(_, last)| last)) as Vec<Option<i32>>,
            &following,
        );
        check_unraced(&rows, write.execute(self.tx.sql()).await)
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
