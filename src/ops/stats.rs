//! Figures about duplicates.

use anyhow::Result;
use serde::Serialize;

use super::{Bucket, Cleanup, Holding, Ops, Outstanding, Source};
use crate::rules::Span;

/// What flowgate has done over a period. Each `by_` list has the 20 with the most duplicates.
#[derive(Debug, Serialize)]
pub struct Stats {
    pub since: Span,
    /// Records, pages and commands.
    pub forwarded: i64,
    pub duplicates: i64,
    /// Forwarded commands, as a share of those forwarded or skipped.
    pub commands_admitted: Option<f64>,
    pub per_hour: Vec<Bucket>,
    pub per_day: Vec<Bucket>,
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
        let mut tx = self.read().await?;
        let per_day = tx.traffic(since, Span::hours(24), None).await?;
        let (admitted, skipped) =
            totals(&tx.traffic(since, Span::hours(24), Some("commands")).await?);
        let (forwarded, duplicates) = totals(&per_day);
        Ok(Stats {
            since,
            forwarded,
            duplicates,
            commands_admitted: (admitted + skipped > 0)
                .then(|| admitted as f64 / (admitted + skipped) as f64),
            per_hour: tx.traffic(since, Span::hours(1), None).await?,
            per_day,
            by_flow: tx.sources("flow", since).await?,
            by_command_type: tx.sources("command_type", since).await?,
            by_agent: tx.sources("agent", since).await?,
            keys_held: tx.holdings().await?,
            outstanding: tx.outstanding().await?,
            cleanups: tx.list_cleanups(None, 10).await?,
        })
    }

    /// In steps of whole minutes, oldest first. Steps with no traffic are left out.
    pub async fn traffic(&self, since: Span, step: Span) -> Result<Vec<Bucket>> {
        Ok(self.read().await?.traffic(since, step, None).await?)
    }

    pub async fn outstanding(&self) -> Result<Outstanding> {
        Ok(self.read().await?.outstanding().await?)
    }
}

fn totals(buckets: &[Bucket]) -> (i64, i64) {
    buckets.iter().fold((0, 0), |(forwarded, duplicates), bucket| {
        (forwarded + bucket.forwarded, duplicates + bucket.duplicates)
    })
}
