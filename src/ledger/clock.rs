//! Ticks: how far the workers have got through an input queue, as a time.
//!
//! Timers compare with `passed` and not with the present, so none fires merely because workers
//! were down or behind.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{query_file, query_file_as, query_file_scalar};

use super::Write;
use super::stores::TickStore;
use crate::fault::Result;
use crate::message::LaneName;
use crate::rules::Span;

/// The clock, and whether anything is waiting on it.
#[derive(Debug)]
pub struct Clock {
    pub passed: DateTime<Utc>,
    /// A cleanup may have a step to take.
    pub has_cleanups: bool,
    /// The latest time that the flows lanes must pass before a cleanup can go on.
    pub cleanups_wait_for: Option<DateTime<Utc>>,
    /// The latest deadline of a command that has run out.
    pub commands_wait_for: Option<DateTime<Utc>>,
}

impl<Access> TickStore<'_, Access> {
    pub async fn clock(self, finish_grace: Span) -> Result<Clock> {
        let select =
            query_file_as!(Clock, "src/ledger/sql/clock/read.sql", finish_grace.as_seconds());
        Ok(select.fetch_one(self.tx.sql()).await?)
    }

    /// Everything that was published to a flows lane before this time has been admitted.
    pub async fn passed(self) -> Result<DateTime<Utc>> {
        Ok(query_file_scalar!("src/ledger/sql/clock/passed.sql").fetch_one(self.tx.sql()).await?)
    }
}

impl TickStore<'_, Write> {
    /// Returns the ticks that are due. A lane that something waits for has the quick period.
    pub async fn claim(
        self,
        clock: &Clock,
        period: Duration,
        quick_period: Duration,
    ) -> Result<Vec<(LaneName, DateTime<Utc>)>> {
        let claim = query_file!(
            "src/ledger/sql/clock/claim_ticks.sql",
            period.as_secs_f64(),
            quick_period.as_secs_f64(),
            clock.cleanups_wait_for,
            clock.commands_wait_for,
        );
        let rows = claim.fetch_all(self.tx.sql()).await?;
        Ok(rows.into_iter().map(|row| (row.lane.into(), row.sent)).collect())
    }

    pub async fn admit(self, lane: &LaneName, tick: DateTime<Utc>) -> Result<()> {
        query_file!("src/ledger/sql/clock/admit_tick.sql", lane.as_str(), tick)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }
}
