//! Runs: loading, locking and saving them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use sqlx::types::Json;
use sqlx::{query_file, query_file_as};
use uuid::Uuid;

use super::stores::RunStore;
use super::{Write, column};
use crate::fault::Result;
use crate::message::{Expected, RunKey, RunName, RunToken};
use crate::rules::{FlowSettings, Run, Runs, Tally};

pub(super) struct RunRow {
    pub token: Uuid,
    pub flow_id: String,
    pub run_id: String,
    pub parent_flow_id: Option<String>,
    pub parent_run_id: Option<String>,
    pub expected: Option<Json<Expected>>,
    pub tally: Option<Json<Tally>>,
    pub keys: i64,
    pub started_at: DateTime<Utc>,
    pub active_at: DateTime<Utc>,
    pub completed_at: Option<DateTime<Utc>>,
    pub forced: bool,
    pub stalled_at: Option<DateTime<Utc>>,
    pub closed_at: Option<DateTime<Utc>>,
    pub has_keyless_slots: bool,
    pub has_erased_slots: bool,
    pub restarts: bool,
}

impl From<RunRow> for Run {
    fn from(row: RunRow) -> Self {
        let parent = row.parent_flow_id.zip(row.parent_run_id);
        Self {
            name: RunName { flow_id: row.flow_id, run_id: row.run_id },
            token: RunToken(row.token),
            parent: parent.map(|(flow_id, run_id)| RunName { flow_id, run_id }),
            expected: row.expected.map(|json| json.0),
            tally: row.tally.map(|json| json.0).unwrap_or_default(),
            keys: row.keys,
            started_at: row.started_at,
            active_at: row.active_at,
            completed_at: row.completed_at,
            forced: row.forced,
            stalled_at: row.stalled_at,
            closed_at: row.closed_at,
            has_keyless_slots: row.has_keyless_slots,
            has_erased_slots: row.has_erased_slots,
            restarts: row.restarts,
        }
    }
}

impl<Access> RunStore<'_, Access> {
    /// Those of the runs that exist, with their ancestors, unlocked.
    pub async fn load(self, keys: &[RunKey]) -> Result<Runs> {
        let mut rows = Vec::new();
        if !keys.is_empty() {
            let select =
                query_file_as!(RunRow, "src/ledger/sql/runs/load.sql", &column(keys, |key| key.0));
            rows = select.fetch_all(self.tx.sql()).await?;
        }
        Ok(Runs::new(rows.into_iter().map(Run::from), self.tx.now()))
    }

    /// Runs that have come to be stuck, by the ticks, and do not yet read as stalled.
    pub async fn stalling(self, settings: &FlowSettings, limit: i64) -> Result<Vec<Run>> {
        let (idle, idle_with_letter) =
            (settings.stall_after.as_seconds(), settings.finish_grace.as_seconds());
        let select = query_file_as!(
            RunRow,
            "src/ledger/sql/runs/stalling.sql",
            idle,
            idle_with_letter,
            limit
        );
        Ok(select.fetch_all(self.tx.sql()).await?.into_iter().map(Run::from).collect())
    }
}

impl RunStore<'_, Write> {
    /// Locks these runs and their ancestors, creating those that are new. `known` says who the
    /// ancestors are, so that one sorted statement can take every lock.
    pub async fn lock(self, keys: &[RunKey], known: &Runs) -> Result<Runs> {
        let lineages = keys.iter().flat_map(|&key| known.lineage(key));
        let mut wanted: BTreeMap<_, _> =
            lineages.map(|run| (run.name.key(), run.name.clone())).collect();
        let mut locked = BTreeMap::new();
        while !wanted.is_empty() {
            let names = Vec::from_iter(wanted);
            let lock = query_file_as!(
                RunRow,
                "src/ledger/sql/runs/lock.sql",
                &column(&names, |(key, _)| key.0),
                column(&names, |(_, name)| name.flow_id.as_str()) as Vec<&str>,
                column(&names, |(_, name)| name.run_id.as_str()) as Vec<&str>,
            );
            let runs: Vec<_> =
                lock.fetch_all(self.tx.sql()).await?.into_iter().map(Run::from).collect();
            // A parent that was linked meanwhile is locked out of order. At worst that is a
            // deadlock, which PostgreSQL breaks and the batch retries.
            let parents = runs.iter().filter_map(|run| run.parent.clone());
            wanted = parents.map(|name| (name.key(), name)).collect();
            locked.extend(runs.into_iter().map(|run| (run.name.key(), run)));
            wanted.retain(|key, _| !locked.contains_key(key));
        }
        Ok(Runs::new(locked.into_values(), self.tx.now()))
    }

    /// Locks those of the runs that exist, and their ancestors.
    pub async fn lock_existing(self, keys: &[RunKey]) -> Result<Runs> {
        let known = self.tx.runs().load(keys).await?;
        self.tx.runs().lock(keys, &known).await
    }

    /// Writes back runs that this transaction has locked.
    pub async fn save(self, runs: &Runs) -> Result<()> {
        let (keys, runs): (Vec<_>, Vec<_>) = runs.iter().unzip();
        let parents = column(&runs, |run| run.parent.as_ref());
        query_file!(
            "src/ledger/sql/runs/save.sql",
            &column(&keys, |key| key.0),
            column(&parents, |parent| parent.map(|name| name.key().0)) as Vec<Option<Uuid>>,
            column(&parents, |parent| parent.map(|name| name.flow_id.as_str()))
                as Vec<Option<&str>>,
            column(&parents, |parent| parent.map(|name| name.run_id.as_str())) as Vec<Option<&str>>,
            column(&runs, |run| run.expected.map(Json)) as Vec<Option<Json<Expected>>>,
            column(&runs, |run| Json(&run.tally)) as Vec<Json<&Tally>>,
            &column(&runs, |run| run.keys),
            &column(&runs, |run| run.active_at),
            column(&runs, |run| run.completed_at) as Vec<Option<DateTime<Utc>>>,
            &column(&runs, |run| run.forced),
            column(&runs, |run| run.stalled_at) as Vec<Option<DateTime<Utc>>>,
            &column(&runs, |run| run.token.0),
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}
