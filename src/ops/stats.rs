//! Figures about duplicates.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{
    Bucket, Cleanup, Dimension, Holding, Listed, Ops, Outstanding, Result, Source, Span, Window,
};

/// What flowgate has done over a period.
///
/// `by_lane` adds up to the totals. So do `by_flow`, `by_command_type` and the plain lanes together.
/// `by_agent` has the same duplicates as `by_command_type`.
#[derive(Debug, Serialize)]
pub struct Stats {
    pub since: Span,
    /// The start of the period: the start of the minute that long ago.
    pub from: DateTime<Utc>,
    /// Records, pages, commands and plain messages.
    pub forwarded: i64,
    pub duplicates: i64,
    /// Forwarded commands, as a share of those forwarded or skipped.
    pub commands_admitted: Option<f64>,
    pub per_hour: Vec<Bucket>,
    pub per_day: Vec<Bucket>,
    pub by_lane: Vec<Source>,
    pub by_flow: Vec<Source>,
    pub by_command_type: Vec<Source>,
    pub by_agent: Vec<Source>,
    pub keys_held: Vec<Holding>,
    #[serde(flatten)]
    pub outstanding: Outstanding,
    /// The latest ten.
    pub cleanups: Vec<Cleanup>,
}

impl Ops {
    pub async fn stats(&self, since: Span) -> Result<Stats> {
        self.stats_in_short(since, Window::ALL).await
    }

    /// With only the first rows of each table.
    pub(crate) async fn stats_in_short(&self, since: Span, rows: Window) -> Result<Stats> {
        let mut tx = self.read().await?;
        let per_day = tx.statistics().traffic(since, Span::hours(24), None).await?;
        let (admitted, skipped) =
            totals(&tx.statistics().traffic(since, Span::hours(24), Some("commands")).await?);
        let (forwarded, duplicates) = totals(&per_day);
        Ok(Stats {
            since,
            from: tx.statistics().start_of_period(since),
            forwarded,
            duplicates,
            commands_admitted: (admitted + skipped > 0)
                .then(|| admitted as f64 / (admitted + skipped) as f64),
            per_hour: tx.statistics().traffic(since, Span::hours(1), None).await?,
            per_day,
            by_lane: tx.statistics().sources(Dimension::Lane, since, rows).await?.rows,
            by_flow: tx.statistics().sources(Dimension::Flow, since, rows).await?.rows,
            by_command_type: tx
                .statistics()
                .sources(Dimension::CommandType, since, rows)
                .await?
                .rows,
            by_agent: tx.statistics().sources(Dimension::Agent, since, rows).await?.rows,
            keys_held: tx.statistics().holdings(rows).await?.rows,
            outstanding: tx.statistics().outstanding().await?,
            cleanups: self.explained_cleanups(&mut tx, Window::first(10)).await?.rows,
        })
    }

    /// One of the tables of [`Stats`]. The source with the most duplicates comes first.
    pub async fn sources(
        &self,
        by: Dimension,
        since: Span,
        window: Window,
    ) -> Result<Listed<Source>> {
        Ok(self.read().await?.statistics().sources(by, since, window).await?)
    }

    /// In steps of whole minutes, oldest first. Steps with no traffic are left out.
    pub async fn traffic(&self, since: Span, step: Span) -> Result<Vec<Bucket>> {
        Ok(self.read().await?.statistics().traffic(since, step, None).await?)
    }

    pub async fn outstanding(&self) -> Result<Outstanding> {
        Ok(self.read().await?.statistics().outstanding().await?)
    }
}

fn totals(buckets: &[Bucket]) -> (i64, i64) {
    let sum = |figure: fn(&Bucket) -> i64| buckets.iter().map(figure).sum();
    (sum(|bucket| bucket.forwarded), sum(|bucket| bucket.duplicates))
}
