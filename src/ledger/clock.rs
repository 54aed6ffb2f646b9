//! Ticks: how far the workers have got through the flows queue, as a time.
//!
//! Timers compare with `passed` and not with the present, so none fires merely because workers
//! were down or behind.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{query_file, query_file_as, query_file_scalar};

use super::Tx;
use crate::fault::Result;

/// The clock, and whether any cleanup is waiting on it.
#[derive(Debug)]
pub struct Clock {
    pub passed: DateTime<Utc>,
    /// A cleanup has not finished.
    pub pending: bool,
    /// Only a tick stands between a cleanup and its next step.
    pub urgent: bool,
}

impl Tx {
    pub async fn clock(&mut self) -> Result<Clock> {
        Ok(query_file_as!(Clock, "src/ledger/sql/clock/read.sql").fetch_one(self.sql()).await?)
    }

    /// Returns a tick to send if one is due.
    pub async fn claim_tick(&mut self, period: Duration) -> Result<Option<DateTime<Utc>>> {
        let claim = query_file_scalar!("src/ledger/sql/clock/claim_tick.sql", period.as_secs_f64());
        Ok(claim.fetch_optional(self.sql()).await?)
    }

    pub async fn admit_tick(&mut self, tick: DateTime<Utc>) -> Result<()> {
        query_file!("src/ledger/sql/clock/admit_tick.sql", tick).execute(self.sql()).await?;
        Ok(())
    }
}
