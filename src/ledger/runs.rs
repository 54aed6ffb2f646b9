//! Runs: loading, locking and saving them, and what an incomplete one lacks.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{FromRow, query_as, query_file, query_file_as, query_scalar};
use uuid::Uuid;

use super::{Tx, column};
use crate::fault::Result;
use crate::message::event::Missing;
use crate::message::{Expected, Key, Kind, RunKey, RunName, RunToken, Space};
use crate::rules::{FlowSettings, Gaps, Run, Runs, Tally};

/// Slots read at a time when looking for gaps.
const GAP_PAGE: usize = 100_000;

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Open,
    Stalled,
    Completed,
    Closed,
}

impl RunState {
    pub fn of(run: &Run) -> Self {
        match run {
            Run { closed_at: Some(_), .. } => Self::Closed,
            Run { completed_at: Some(_), .. } => Self::Completed,
            Run { stalled_at: Some(at), active_at, .. } if at >= active_at => Self::Stalled,
            _ => Self::Open,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Stalled => "stalled",
            Self::Completed => "completed",
            Self::Closed => "closed",
        }
    }
}

/// Which runs to list.
#[derive(Clone, Debug, Default, Deserialize, clap::Args)]
pub struct RunFilter {
    /// Only this flow's runs
    #[arg(long)]
    pub flow: Option<String>,
    /// Only runs in this state
    #[arg(long)]
    pub state: Option<RunState>,
}

#[derive(FromRow)]
struct RunRow {
    token: Uuid,
    flow_id: String,
    run_id: String,
    parent_flow_id: Option<String>,
    parent_run_id: Option<String>,
    expected: Option<Json<Expected>>,
    tally: Option<Json<Tally>>,
    keys: i64,
    started_at: DateTime<Utc>,
    active_at: DateTime<Utc>,
    completed_at: Option<DateTime<Utc>>,
    forced: bool,
    stalled_at: Option<DateTime<Utc>>,
    closed_at: Option<DateTime<Utc>>,
    has_keyless_slots: bool,
    restarts: bool,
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
            restarts: row.restarts,
        }
    }
}

impl FromRow<'_, PgRow> for Run {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        RunRow::from_row(row).map(Self::from)
    }
}

/// Named one by one, so that a column added under a running worker does not break its statements.
macro_rules! run_columns {
    () => {
        " token, flow_id, run_id, parent_flow_id, parent_run_id, expected, tally, keys,
          started_at, active_at, completed_at, forced, stalled_at, closed_at, has_keyless_slots, restarts "
    };
}

impl Tx {
    /// Those of the runs that exist, with their ancestors, unlocked.
    pub async fn load_runs(&mut self, keys: &[RunKey]) -> Result<Runs> {
        let mut rows = Vec::new();
        if !keys.is_empty() {
            let select =
                query_file_as!(RunRow, "src/ledger/sql/runs/load.sql", &column(keys, |key| key.0));
            rows = select.fetch_all(self.sql()).await?;
        }
        Ok(Runs::new(rows.into_iter().map(Run::from), self.now()))
    }

    /// Locks these runs and their ancestors, creating those that are new. `known` says who the
    /// ancestors are, so that one sorted statement can take every lock.
    pub async fn lock_runs(&mut self, keys: &[RunKey], known: &Runs) -> Result<Runs> {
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
                lock.fetch_all(self.sql()).await?.into_iter().map(Run::from).collect();
            // A parent that was linked meanwhile is locked out of order. At worst that is a
            // deadlock, which PostgreSQL breaks and the batch retries.
            let parents = runs.iter().filter_map(|run| run.parent.clone());
            wanted = parents.map(|name| (name.key(), name)).collect();
            locked.extend(runs.into_iter().map(|run| (run.name.key(), run)));
            wanted.retain(|key, _| !locked.contains_key(key));
        }
        Ok(Runs::new(locked.into_values(), self.now()))
    }

    /// Locks those of the runs that exist, and their ancestors.
    pub async fn lock_existing_runs(&mut self, keys: &[RunKey]) -> Result<Runs> {
        let known = self.load_runs(keys).await?;
        self.lock_runs(keys, &known).await
    }

    /// Writes back runs that this transaction has locked.
    pub async fn save_runs(&mut self, runs: &Runs) -> Result<()> {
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
        .execute(self.sql())
        .await?;
        Ok(())
    }

    /// Runs that have come to be stuck, by the ticks, and do not yet read as stalled.
    pub async fn stalling_runs(&mut self, settings: &FlowSettings, limit: i64) -> Result<Vec<Run>> {
        let (idle, idle_with_letter) =
            (settings.stall_after.as_seconds(), settings.finish_grace.as_seconds());
        let select = query_file_as!(
            RunRow,
            "src/ledger/sql/runs/stalling.sql",
            idle,
            idle_with_letter,
            limit
        );
        Ok(select.fetch_all(self.sql()).await?.into_iter().map(Run::from).collect())
    }

    pub async fn find_run(&mut self, name: &RunName) -> Result<Option<Run>> {
        let select = concat!("SELECT", run_columns!(), "FROM runs WHERE key = $1");
        Ok(query_as(select).bind(name.key().0).fetch_optional(self.sql()).await?)
    }

    /// Newest first.
    pub async fn list_runs(&mut self, filter: &RunFilter, limit: i64) -> Result<Vec<Run>> {
        let select = concat!(
            "SELECT", run_columns!(), "FROM runs WHERE ($1::text IS NULL OR flow_id = $1) AND CASE $2::text
                WHEN 'closed' THEN closed_at IS NOT NULL
                WHEN 'completed' THEN closed_at IS NULL AND completed_at IS NOT NULL
                WHEN 'stalled' THEN closed_at IS NULL AND completed_at IS NULL AND stalled_at >= active_at
                WHEN 'open' THEN closed_at IS NULL AND completed_at IS NULL AND (stalled_at >= active_at) IS NOT TRUE
                ELSE true END
             ORDER BY started_at DESC LIMIT $3"
        );
        let list = query_as(select)
            .bind(&filter.flow)
            .bind(filter.state.map(RunState::as_str))
            .bind(limit);
        Ok(list.fetch_all(self.sql()).await?)
    }

    /// A run's subflows, the incomplete ones first.
    pub async fn subflows(&mut self, parent: &RunName) -> Result<Vec<Run>> {
        let select = concat!(
            "SELECT",
            run_columns!(),
            "FROM runs WHERE parent = $1 ORDER BY completed_at IS NOT NULL, flow_id, run_id LIMIT 100"
        );
        Ok(query_as(select).bind(parent.key().0).fetch_all(self.sql()).await?)
    }

    /// Everything that is known about why a run has not completed.
    pub async fn missing(&mut self, run: &Run) -> Result<Missing> {
        let mut missing = run.missing();
        let expected = run.expected.unwrap_or_default();
        if missing.records > 0 || missing.expected {
            missing.seq_gaps = self.gaps(run, Kind::Record, Space::Seq, expected.records).await?;
        }
        if missing.pages > 0 || missing.expected {
            for space in [Space::Id, Space::Seq] {
                missing.page_gaps.extend(self.gaps(run, Kind::Page, space, expected.pages).await?);
            }
        }
        let open =
            self.subflows(&run.name).await?.into_iter().filter(|run| run.completed_at.is_none());
        missing.open_subflows = open.map(|run| run.name).collect();
        let letters = "SELECT count(*), coalesce((array_agg(id ORDER BY id))[:100], '{}')
            FROM dead_letters WHERE flow_id = $1 AND run_id = $2";
        let (count, ids): (i64, _) = query_as(letters)
            .bind(&run.name.flow_id)
            .bind(&run.name.run_id)
            .fetch_one(self.sql())
            .await?;
        Ok(Missing { dead_letters: count.unsigned_abs(), dead_letter_ids: ids, ..missing })
    }

    async fn gaps(
        &mut self,
        run: &Run,
        kind: Kind,
        space: Space,
        total: Option<u64>,
    ) -> Result<Vec<[u64; 2]>> {
        let page = "SELECT coalesce(string_agg(slot, ''), '') FROM (
                SELECT slot FROM slots WHERE run = $1 AND slot BETWEEN $2 AND $3 ORDER BY slot LIMIT $4
            ) AS page";
        let (mut gaps, mut from) = (Gaps::default(), 0);
        while !gaps.is_full() {
            let keys: Vec<u8> = query_scalar(page)
                .bind(run.name.key().0)
                .bind(Key::numbered(kind, space, from).as_bytes())
                .bind(Key::numbered(kind, space, i64::MAX.unsigned_abs()).as_bytes())
                .bind(GAP_PAGE as i64)
                .fetch_one(self.sql())
                .await?;
            let numbers: Vec<_> = Key::numbers(&keys).collect();
            numbers.iter().for_each(|&number| gaps.push(number));
            match numbers.get(GAP_PAGE - 1) {
                Some(last) => from = last + 1,
                None => break,
            }
        }
        Ok(gaps.finish(total))
    }
}
