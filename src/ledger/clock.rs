//! Ticks: how far the workers have got through an input queue, as a time.
//!
//! Timers compare with `passed` and not with the present, so none fires merely because workers
//! were down or behind.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{query_file, query_file_as, query_file_scalar};

use super::Tx;
use crate::fault::Result;
use crate::message::LaneName;

/// The clock, and whether anything is waiting on it.
#[derive(Debug)]
pub struct Clock {
    pub passed: DateTime<Utc>,
    /// A cleanup has not finished.
    pub pending: bool,
    /// Only a tick stands between a cleanup and its next step.
    pub urgent: bool,
    /// Only a tick stands between a command and its timeout.
    pub has_overdue_commands: bool,
}

impl Tx {
    pub async fn clock(&mut self) -> Result<Clock> {
        Ok(query_file_as!(Clock, "src/ledger/sql/clock/read.sql").fetch_one(self.sql()).await?)
    }

    /// Returns a tick to send if one is due.
    pub async fn claim_tick(
        &mut self,
        lane: &LaneName,
        period: Duration,
    ) -> Result<Option<DateTime<Utc>>> {
        let claim = query_file_scalar!(
            "src/ledger/sql/clock/claim_tick.sql",
            lane.as_str(),
            period.as_secs_f64()
        );
        Ok(claim.fetch_optional(self.sql()).await?)
    }

    pub async fn admit_tick(&mut self, lane: &LaneName, tick: DateTime<Utc>) -> Result<()> {
        query_file!("src/ledger/sql/clock/admit_tick.sql", lane.as_str(), tick)
            .execute(self.sql())
            .await?;
        Ok(())
    }
}
