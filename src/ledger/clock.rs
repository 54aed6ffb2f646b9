//! Ticks: how far the workers have got through the flows queue, as a time.
//!
//! Timers compare with `passed` and not with the present, so none fires merely because workers
//! were down or behind.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{FromRow, query, query_as, query_scalar};

use super::Tx;
use crate::fault::Result;

/// When one worker admits a tick, others may still hold messages from before it. They get this
/// long to commit them, or to report that they lag.
pub const SETTLE: Duration = Duration::from_millis(500);

/// The clock, and whether any cleanup is waiting on it.
#[derive(Debug, FromRow)]
pub struct Clock {
    pub passed: DateTime<Utc>,
    /// A cleanup has not finished.
    pub pending: bool,
    /// Only a tick stands between a cleanup and its next step.
    pub urgent: bool,
}

impl Tx {
    /// Lets a tick that has settled pass, and reads the clock.
    pub async fn advance_clock(&mut self) -> Result<Clock> {
        let advance = "WITH lapsed AS (
                DELETE FROM lags WHERE ctid = ANY(ARRAY(SELECT ctid FROM lags WHERE until < now() FOR UPDATE SKIP LOCKED))
            ), advanced AS (
                UPDATE clock SET passed = arrived
                WHERE arrived > passed AND arrived_at <= now() - make_interval(secs => $1)
                    AND NOT EXISTS (SELECT FROM lags WHERE since < arrived_at AND until >= now())
                RETURNING passed
            ) SELECT coalesce((TABLE advanced), passed) AS passed,
                EXISTS (SELECT FROM cleanups WHERE finished_at IS NULL) AS pending,
                EXISTS (SELECT FROM cleanups WHERE finished_at IS NULL AND started_at IS NULL)
                    OR EXISTS (SELECT FROM awaited WHERE closed_at IS NULL
                        AND (completed_at IS NOT NULL OR expected IS NULL)) AS urgent
            FROM clock";
        Ok(query_as(advance).bind(SETTLE.as_secs_f64()).fetch_one(self.sql()).await?)
    }

    /// Says that a message which came this long ago is not yet admitted. It lapses unless repeated.
    pub async fn report_lag(&mut self, age: Duration) -> Result<()> {
        let report = "INSERT INTO lags VALUES (now() - make_interval(secs => $1), now() + make_interval(secs => $2))";
        query(report)
            .bind(age.as_secs_f64())
            .bind(3.0 * SETTLE.as_secs_f64())
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Returns a tick to send if one is due. One that is still on its way is replaced after 5 s,
    /// in case it was never published.
    pub async fn claim_tick(&mut self, period: Duration) -> Result<Option<DateTime<Utc>>> {
        let claim = "UPDATE clock SET sent = now()
            WHERE arrived <= passed AND sent <= now() - make_interval(secs => CASE WHEN sent > arrived THEN 5 ELSE $1 END)
            RETURNING sent";
        Ok(query_scalar(claim).bind(period.as_secs_f64()).fetch_optional(self.sql()).await?)
    }

    /// A tick is ignored while another settles, so that a stream of them cannot put that off.
    pub async fn admit_tick(&mut self, tick: DateTime<Utc>) -> Result<()> {
        let admit = "UPDATE clock SET arrived = $1, arrived_at = clock_timestamp()
            WHERE arrived <= passed AND $1 > arrived AND $1 <= clock_timestamp()";
        query(admit).bind(tick).execute(self.sql()).await?;
        Ok(())
    }
}
