//! Running totals, and the figures that come from them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{FromRow, query_as, query_file};

use super::audit::About;
use super::{Tx, column};
use crate::fault::Result;
use crate::message::LaneName;
use crate::rules::Span;

/// A message that was forwarded, or dropped as a duplicate.
pub struct Counted<'a> {
    pub lane: &'a LaneName,
    pub about: &'a About<'a>,
    pub is_duplicate: bool,
}

impl<'a> Counted<'a> {
    fn sources(&self) -> (&'a LaneName, [(Dimension, Option<&'a str>); 3]) {
        let About { flow_id, command_type, agent_id, .. } = self.about;
        let sources = [
            (Dimension::Flow, flow_id.as_deref()),
            (Dimension::CommandType, command_type.as_deref()),
            (Dimension::Agent, agent_id.as_deref()),
        ];
        (self.lane, sources)
    }
}

/// What messages are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Lane,
    Flow,
    CommandType,
    Agent,
}

impl Dimension {
    fn stored(self) -> &'static str {
        match self {
            Self::Lane => "traffic",
            Self::Flow => "flow",
            Self::CommandType => "command_type",
            Self::Agent => "agent",
        }
    }
}

/// Records, pages and commands in one stretch of time.
#[derive(Debug, Serialize, FromRow)]
pub struct Bucket {
    pub at: DateTime<Utc>,
    pub forwarded: i64,
    pub duplicates: i64,
}

/// A flow, command type or agent, and the duplicates that it sent.
#[derive(Debug, Serialize, FromRow)]
pub struct Source {
    pub name: String,
    /// Not counted for agents.
    pub forwarded: Option<i64>,
    pub duplicates: i64,
    pub mean_seconds_between_duplicates: Option<f64>,
}

/// The filter rows that a flow's runs hold.
#[derive(Debug, Serialize, FromRow)]
pub struct Holding {
    pub flow_id: String,
    pub runs: i64,
    pub keys: i64,
}

/// What is outstanding now.
#[derive(Debug, Default, Serialize, FromRow)]
pub struct Outstanding {
    pub open_runs: i64,
    pub stalled_runs: i64,
    pub dead_letters: i64,
    pub pending_cleanups: i64,
}

impl Tx {
    pub async fn tally(&mut self, messages: &[Counted<'_>]) -> Result<()> {
        let mut totals: BTreeMap<(&str, &str, &str), [i64; 2]> = BTreeMap::new();
        for alike in messages.chunk_by(|a, b| a.sources() == b.sources()) {
            let duplicates = alike.iter().filter(|message| message.is_duplicate).count() as i64;
            let (lane, sources) = alike[0].sources();
            let by_lane = (Dimension::Lane, Some(lane.whole()));
            for (dimension, name) in [by_lane].into_iter().chain(sources) {
                // A row for each agent that was sent anything would outgrow the commands themselves.
                let forwarded =
                    if dimension == Dimension::Agent { 0 } else { alike.len() as i64 - duplicates };
                if let Some(name) = name.filter(|_| forwarded + duplicates > 0) {
                    let total =
                        totals.entry((lane.as_str(), dimension.stored(), name)).or_default();
                    *total = [total[0] + forwarded, total[1] + duplicates];
                }
            }
        }
        if totals.is_empty() {
            return Ok(());
        }
        let totals = Vec::from_iter(totals);
        query_file!(
            "src/ledger/sql/tallies/add.sql",
            column(&totals, |((lane, ..), _)| *lane) as Vec<&str>,
            column(&totals, |((_, dimension, _), _)| *dimension) as Vec<&str>,
            column(&totals, |((.., name), _)| *name) as Vec<&str>,
            &column(&totals, |(_, counts)| counts[0]),
            &column(&totals, |(_, counts)| counts[1]),
        )
        .execute(self.sql())
        .await?;
        Ok(())
    }

    /// Messages a second in each lane and partition, since the start of the last whole minute.
    pub async fn rates(&mut self) -> Result<BTreeMap<String, f64>> {
        let rows = query_file!("src/ledger/sql/tallies/rates.sql").fetch_all(self.sql()).await?;
        Ok(rows.into_iter().map(|row| (row.lane, row.per_second)).collect())
    }

    /// Traffic in steps of whole minutes, oldest first. Steps with none are left out.
    pub async fn traffic(
        &mut self,
        since: Span,
        step: Span,
        only: Option<&str>,
    ) -> Result<Vec<Bucket>> {
        let select = "SELECT date_bin(make_interval(secs => $2), bucket, 'epoch') AS at,
                sum(forwarded)::bigint AS forwarded, sum(duplicates)::bigint AS duplicates
            FROM tallies WHERE dimension = 'traffic' AND bucket >= date_trunc('minute', now() - make_interval(secs => $1))
                AND ($3::text IS NULL OR name = $3)
            GROUP BY 1 ORDER BY 1";
        Ok(query_as(select)
            .bind(since.as_seconds())
            .bind(step.as_seconds())
            .bind(only)
            .fetch_all(self.sql())
            .await?)
    }

    /// The 20 names of a dimension with the most duplicates, counted from the top of the hour.
    pub async fn sources(&mut self, dimension: &str, since: Span) -> Result<Vec<Source>> {
        let select = "SELECT name, CASE WHEN $1 <> 'agent' THEN sum(forwarded)::bigint END AS forwarded,
                sum(duplicates)::bigint AS duplicates,
                (extract(epoch FROM max(last_duplicate) - min(first_duplicate)) / nullif(sum(duplicates) - 1, 0))::float8
                    AS mean_seconds_between_duplicates
            FROM tallies WHERE dimension = $1 AND bucket >= date_trunc('hour', now() - make_interval(secs => $2), 'UTC')
            GROUP BY name ORDER BY 3 DESC, 2 DESC, 1 LIMIT 20";
        Ok(query_as(select).bind(dimension).bind(since.as_seconds()).fetch_all(self.sql()).await?)
    }

    /// The 20 flows that hold the most.
    pub async fn holdings(&mut self) -> Result<Vec<Holding>> {
        let select = "SELECT flow_id, count(*) AS runs, sum(keys)::bigint AS keys FROM runs WHERE closed_at IS NULL
            GROUP BY flow_id ORDER BY 3 DESC, 1 LIMIT 20";
        Ok(query_as(select).fetch_all(self.sql()).await?)
    }

    pub async fn outstanding(&mut self) -> Result<Outstanding> {
        let select = "SELECT count(*) AS open_runs, count(*) FILTER (WHERE stalled_at >= active_at) AS stalled_runs,
                (SELECT count(*) FROM dead_letters) AS dead_letters,
                (SELECT count(*) FROM cleanups WHERE finished_at IS NULL) AS pending_cleanups
            FROM runs WHERE completed_at IS NULL AND closed_at IS NULL";
        Ok(query_as(select).fetch_one(self.sql()).await?)
    }
}
