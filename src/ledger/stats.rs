//! Running totals, and the figures that come from them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{FromRow, query_as, query_file};

use super::audit::{Entry, Happening};
use super::{Tx, column};
use crate::fault::Result;
use crate::message::Kind;
use crate::rules::{Decision, Span};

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
    /// Adds a batch's audit entries to the totals.
    pub async fn tally(&mut self, entries: &[Entry<'_>]) -> Result<()> {
        let mut totals: BTreeMap<(&str, &str), [i64; 2]> = BTreeMap::new();
        for Entry { what, about, .. } in entries {
            let Happening::Judged(Some(Kind::Record | Kind::Page | Kind::Request), decision) = what
            else {
                continue;
            };
            let which = match decision {
                Decision::Forward(_) => 0,
                Decision::Duplicate(_) => 1,
                _ => continue,
            };
            let sources = [
                ("traffic", Some(if about.agent_id.is_some() { "commands" } else { "flows" })),
                ("flow", about.flow_id.as_deref()),
                ("command_type", about.command_type.as_deref()),
                // A row for each agent and hour would outgrow the commands themselves.
                ("agent", about.agent_id.as_deref().filter(|_| which == 1)),
            ];
            for (dimension, name) in sources {
                name.into_iter()
                    .for_each(|name| totals.entry((dimension, name)).or_default()[which] += 1);
            }
        }
        if totals.is_empty() {
            return Ok(());
        }
        let totals = Vec::from_iter(totals);
        query_file!(
            "src/ledger/sql/tallies/add.sql",
            column(&totals, |((dimension, _), _)| *dimension) as Vec<&str>,
            column(&totals, |((_, name), _)| *name) as Vec<&str>,
            &column(&totals, |(_, counts)| counts[0]),
            &column(&totals, |(_, counts)| counts[1]),
        )
        .execute(self.sql())
        .await?;
        Ok(())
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
