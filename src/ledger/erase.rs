//! Removes an id from the tables.

use sqlx::{query_file, query_file_as, query_file_scalar};

use super::packing::unpack;
use super::stores::ErasureStore;
use super::{Write, column};
use crate::fault::Result;
use crate::message::{Key, RunKey, SlotKey};

/// Rows of the audit trail that one transaction deletes.
const AUDIT_CHUNK: i64 = 20_000;

/// A table that holds whole messages as outbox entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Store {
    Outbox,
    Parked,
    Receipted,
}

/// One row of a [`Store`].
pub struct StoredEntries {
    pub store: Store,
    pub lane: String,
    /// In the outbox, its position.
    pub id: i64,
}

impl<Access> ErasureStore<'_, Access> {
    pub async fn count_audit(self, id: &str) -> Result<i64> {
        Ok(query_file_scalar!("src/ledger/sql/audit/count_about.sql", id)
            .fetch_one(self.tx.sql())
            .await?)
    }

    pub async fn stored_entries(self) -> Result<Vec<StoredEntries>> {
        let select = query_file_as!(StoredEntries, "src/ledger/sql/outbox/stored_rows.sql");
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// The entries of each row, end to end. They are empty if the row has gone.
    pub async fn load_entries(self, rows: &[StoredEntries]) -> Result<Vec<Vec<u8>>> {
        let select = query_file_scalar!(
            "src/ledger/sql/outbox/load_stored.sql",
            column(rows, |row| row.store) as Vec<Store>,
            column(rows, |row| row.lane.as_str()) as Vec<&str>,
            &column(rows, |row| row.id),
        );
        Ok(select
            .fetch_all(self.tx.sql())
            .await?
            .into_iter()
            .map(unpack)
            .collect::<Result<_, _>>()?)
    }
}

impl ErasureStore<'_, Write> {
    /// A chunk of the rows about the id or its commands. Returns how many, and whether there may be more.
    pub async fn erase_audit(self, id: &str) -> Result<(i64, bool)> {
        let delete = query_file!("src/ledger/sql/audit/erase.sql", id, AUDIT_CHUNK);
        let rows = delete.fetch_one(self.tx.sql()).await?;
        // A row that another erasure has changed meanwhile is left for the next chunk.
        Ok((rows.deleted, rows.found == AUDIT_CHUNK || rows.deleted < rows.found))
    }

    /// Deletes the command with this id, or this agent's, and takes the agent's name out of the statistics.
    pub async fn erase_commands(self, id: &str) -> Result<i64> {
        self.tx.commands().lock().await?;
        let delete = query_file!("src/ledger/sql/commands/erase.sql", id);
        let rows = delete.execute(self.tx.sql()).await?.rows_affected();
        query_file!("src/ledger/sql/tallies/erase.sql", id).execute(self.tx.sql()).await?;
        query_file!("src/ledger/sql/changes/erase.sql", id).execute(self.tx.sql()).await?;
        Ok(rows as i64)
    }

    /// Deletes these ids from the memory of every flow and lane, and puts every run's slots for
    /// them under a hash. Returns how many rows that is, and the names of the slots' keys in Redis.
    pub async fn erase_keys(self, keys: &[Key]) -> Result<(i64, Vec<SlotKey>)> {
        let (names, hashed) = (column(keys, Key::as_bytes), column(keys, Key::erased));
        let rename = query_file!(
            "src/ledger/sql/slots/erase.sql",
            &names as &[&[u8]],
            column(&hashed, Key::as_bytes) as Vec<&[u8]>,
        );
        let slots = rename.fetch_all(self.tx.sql()).await?;
        let delete = query_file!("src/ledger/sql/memory/erase.sql", &names as &[&[u8]]);
        let remembered = delete.execute(self.tx.sql()).await?.rows_affected();
        query_file!(
            "src/ledger/sql/runs/note_erased.sql",
            &column(&slots, |row| row.run),
            &column(&slots, |row| row.was_merged),
        )
        .execute(self.tx.sql())
        .await?;
        let in_redis = column(&slots, |row| SlotKey::of(RunKey(row.run), &row.slot));
        Ok((remembered as i64 + slots.len() as i64, in_redis))
    }

    pub async fn rewrite_receipted(self, id: i64, entries: &[&[u8]]) -> Result<()> {
        query_file!(
            "src/ledger/sql/outbox/rewrite_receipted.sql",
            id,
            entries.concat(),
            entries.len() as i32
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}
