//! Whether the transaction behind a held message committed.

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use sqlx::{query_as, query_scalar};
use uuid::Uuid;

use super::{Ledger, Tx};
use crate::fault::Result;

/// What to do with the messages that carry a stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Release them.
    Committed,
    /// Discard them: their inputs will come again.
    Void,
    /// The verdict may have been pruned. Neither is safe.
    Unknown,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Committed => "committed",
            Self::Void => "void",
            Self::Unknown => "unknown",
        }
    }
}

impl Tx {
    /// Inserts this transaction's verdict, and returns its stamp and the time.
    pub async fn open_verdict(&mut self) -> Result<(Uuid, DateTime<Utc>)> {
        // The horizon is compared with the stamp's time, so that must be on the same clock.
        let insert = "INSERT INTO verdicts
            VALUES ((lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint), 12, '0') || $1)::uuid, true)
            RETURNING id, now()";
        let random_part = Uuid::now_v7().simple().to_string().split_off(12);
        Ok(query_as(insert).bind(random_part).fetch_one(self.sql()).await?)
    }
}

impl Ledger {
    /// Waits until each stamp's transaction has ended, and says how.
    ///
    /// Inserting a key waits for whoever else has inserted it. `DO UPDATE` then sees that row,
    /// which `DO NOTHING` and a `SELECT` in one statement would not. The void rows are rolled
    /// back, which spares a flush: a stamp is never used twice, so the answer cannot change.
    pub async fn verdicts(&self, stamps: BTreeSet<Uuid>) -> Result<HashMap<Uuid, Verdict>> {
        let mut tx = self.write().await?;
        let insert = "INSERT INTO verdicts SELECT unnest($1::uuid[]), false
            ON CONFLICT (id) DO UPDATE SET committed = verdicts.committed RETURNING id, committed";
        let rows: Vec<(Uuid, bool)> =
            query_as(insert).bind(Vec::from_iter(stamps)).fetch_all(tx.sql()).await?;
        // Pruning commits its horizon first, so one read after a missing row covers that row.
        let mut horizon = DateTime::<Utc>::MIN_UTC;
        if rows.iter().any(|(_, committed)| !committed) {
            horizon = query_scalar("SELECT horizon FROM state").fetch_one(tx.sql()).await?;
        }
        let verdict = |(stamp, committed): (Uuid, bool)| match committed {
            true => (stamp, Verdict::Committed),
            false if (stamp.as_u128() >> 80) as i64 > horizon.timestamp_millis() => {
                (stamp, Verdict::Void)
            }
            false => (stamp, Verdict::Unknown),
        };
        Ok(rows.into_iter().map(verdict).collect())
    }
}
