//! The figures that come from the running totals, and what is outstanding.

use std::collections::BTreeMap;

use chrono::{DateTime, DurationRound, TimeDelta, Utc};
use serde::Serialize;
use sqlx::{query_file, query_file_as};

use super::stores::StatisticsStore;
use super::tallies::Dimension;
use super::{Listed, Window};
use crate::fault::Result;
use crate::rules::Span;

/// The messages of one stretch of time.
#[derive(Debug, Serialize)]
pub struct Bucket {
    pub at: DateTime<Utc>,
    pub forwarded: i64,
    pub duplicates: i64,
}

/// A lane, flow, command type or agent, and the duplicates that came from it.
#[derive(Debug, Serialize)]
pub struct Source {
    pub name: String,
    /// Not counted for agents.
    pub forwarded: Option<i64>,
    pub duplicates: i64,
    pub mean_seconds_between_duplicates: Option<f64>,
    /// How many names come after it in its table, and how many duplicates those have.
    #[serde(skip)]
    pub(crate) names_after: i64,
    #[serde(skip)]
    pub(crate) duplicates_after: i64,
}

/// The slots that a flow's runs hold.
#[derive(Debug, Serialize)]
pub struct Holding {
    pub flow_id: String,
    pub runs: i64,
    pub keys: i64,
}

/// What is outstanding now.
#[derive(Debug, Default, Serialize)]
pub struct Outstanding {
    pub open_runs: i64,
    pub stalled_runs: i64,
    pub dead_letters: i64,
    pub pending_cleanups: i64,
}

impl<Access> StatisticsStore<'_, Access> {
    /// The totals are by minute, so a period starts with a whole one.
    pub fn start_of_period(self, length: Span) -> DateTime<Utc> {
        let start = length.before(self.tx.now());
        start.duration_trunc(TimeDelta::minutes(1)).unwrap_or(start)
    }

    /// Messages a second in each lane and partition, since the start of the last whole minute.
    pub async fn rates(self) -> Result<BTreeMap<String, f64>> {
        let rows = query_file!("src/ledger/sql/tallies/rates.sql").fetch_all(self.tx.sql()).await?;
        Ok(rows.into_iter().map(|row| (row.lane, row.per_second)).collect())
    }

    /// Traffic in steps of whole minutes, oldest first. Steps with none are left out.
    pub async fn traffic(self, since: Span, step: Span, lane: Option<&str>) -> Result<Vec<Bucket>> {
        let start = self.tx.statistics().start_of_period(since);
        let select = query_file_as!(
            Bucket,
            "src/ledger/sql/tallies/traffic.sql",
            start,
            step.as_seconds(),
            lane
        );
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// The one with the most duplicates first.
    pub async fn sources(
        self,
        by: Dimension,
        since: Span,
        window: Window,
    ) -> Result<Listed<Source>> {
        let select = query_file_as!(
            Source,
            "src/ledger/sql/tallies/sources.sql",
            by.stored(),
            self.tx.statistics().start_of_period(since),
            window.to_fetch(),
            window.to_skip(),
        );
        Ok(window.of(select.fetch_all(self.tx.sql()).await?))
    }

    /// The flow that holds the most first.
    pub async fn holdings(self, window: Window) -> Result<Listed<Holding>> {
        let select = query_file_as!(
            Holding,
            "src/ledger/sql/runs/holdings.sql",
            window.to_fetch(),
            window.to_skip()
        );
        Ok(window.of(select.fetch_all(self.tx.sql()).await?))
    }

    pub async fn outstanding(self) -> Result<Outstanding> {
        let select = query_file_as!(Outstanding, "src/ledger/sql/runs/outstanding.sql");
        Ok(select.fetch_one(self.tx.sql()).await?)
    }
}
