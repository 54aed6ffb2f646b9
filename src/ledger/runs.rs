//! Runs: loading, locking and saving them, and what an incomplete one lacks.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{FromRow, Row, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Tx, column};
use crate::fault::Result;
use crate::message::event::Missing;
use crate::message::{Key, Kind, RunName, Space};
use crate::rules::{Gaps, Run, Runs, Span};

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

impl FromRow<'_, PgRow> for Run {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let parent = Option::zip(row.try_get("parent_flow_id")?, row.try_get("parent_run_id")?);
        Ok(Self {
            name: RunName { flow_id: row.try_get("flow_id")?, run_id: row.try_get("run_id")? },
            token: row.try_get("token")?,
            parent: parent.map(|(flow_id, run_id)| RunName { flow_id, run_id }),
            expected: row.try_get::<Option<Json<_>>, _>("expected")?.map(|json| json.0),
            tally: row
                .try_get::<Option<Json<_>>, _>("tally")?
                .map(|json| json.0)
                .unwrap_or_default(),
            keys: row.try_get("keys")?,
            started_at: row.try_get("started_at")?,
            active_at: row.try_get("active_at")?,
            completed_at: row.try_get("completed_at")?,
            forced: row.try_get("forced")?,
            stalled_at: row.try_get("stalled_at")?,
            closed_at: row.try_get("closed_at")?,
        })
    }
}

/// Named one by one, so that a column added under a running worker does not break its statements.
/// A restore or a failover may keep a run's row and lose its later slots. It also restarts the
/// server or remakes the table, so the token depends on both.
macro_rules! run_columns {
    () => {
        " encode(substr(sha256(uuid_send(token) || timestamptz_send(pg_postmaster_start_time()) || oidsend(runs.tableoid)), 1, 16), 'hex')::uuid AS token,
          flow_id, run_id, parent_flow_id, parent_run_id, expected, tally, keys,
          started_at, active_at, completed_at, forced, stalled_at, closed_at "
    };
}

impl Tx {
    /// Those of the runs that exist, with their ancestors, unlocked.
    pub async fn load_runs(&mut self, keys: &[Uuid], now: DateTime<Utc>) -> Result<Runs> {
        let select = concat!(
            "WITH RECURSIVE line (key) AS (
                SELECT unnest($1::uuid[])
                UNION SELECT parent FROM runs JOIN line USING (key) WHERE parent IS NOT NULL
            ) SELECT",
            run_columns!(),
            "FROM line JOIN runs USING (key)"
        );
        Ok(Runs::new(query_as::<_, Run>(select).bind(keys).fetch_all(self.sql()).await?, now))
    }

    /// Locks these runs and their ancestors, creating those that are new. `known` says who the
    /// ancestors are, so that one sorted statement can take every lock.
    pub async fn lock_runs(
        &mut self,
        keys: &[Uuid],
        known: &Runs,
        now: DateTime<Utc>,
    ) -> Result<Runs> {
        let upsert = concat!(
            "INSERT INTO runs (key, flow_id, run_id) SELECT * FROM unnest($1::uuid[], $2::text[], $3::text[])
             ON CONFLICT (key) DO UPDATE SET token = runs.token RETURNING", run_columns!()
        );
        let lineages = keys.iter().flat_map(|&key| known.lineage(key));
        let mut wanted: BTreeMap<_, _> =
            lineages.map(|run| (run.name.key(), run.name.clone())).collect();
        let mut locked = BTreeMap::new();
        while !wanted.is_empty() {
            let names = Vec::from_iter(wanted);
            let runs: Vec<Run> = query_as(upsert)
                .bind(column(&names, |(key, _)| key))
                .bind(column(&names, |(_, name)| name.flow_id.as_str()))
                .bind(column(&names, |(_, name)| name.run_id.as_str()))
                .fetch_all(self.sql())
                .await?;
            // A parent that was linked meanwhile is locked out of order. At worst that is a
            // deadlock, which PostgreSQL breaks and the batch retries.
            wanted = runs
                .iter()
                .filter_map(|run| run.parent.clone())
                .map(|name| (name.key(), name))
                .collect();
            locked.extend(runs.into_iter().map(|run| (run.name.key(), run)));
            wanted.retain(|key, _| !locked.contains_key(key));
        }
        Ok(Runs::new(locked.into_values(), now))
    }

    /// Locks those of the runs that exist, and their ancestors.
    pub async fn lock_existing_runs(&mut self, keys: &[Uuid], now: DateTime<Utc>) -> Result<Runs> {
        let known = self.load_runs(keys, now).await?;
        self.lock_runs(keys, &known, now).await
    }

    /// Writes back runs that this transaction has locked.
    pub async fn save_runs(&mut self, runs: &Runs) -> Result<()> {
        let runs: Vec<_> = runs.iter().collect();
        let update = "UPDATE runs SET parent = new.parent, parent_flow_id = new.parent_flow_id,
                parent_run_id = new.parent_run_id, expected = new.expected, tally = new.tally, keys = new.keys,
                active_at = new.active_at, completed_at = new.completed_at, forced = new.forced,
                stalled_at = new.stalled_at
            FROM unnest($1::uuid[], $2::uuid[], $3::text[], $4::text[], $5::jsonb[], $6::jsonb[], $7::bigint[],
                $8::timestamptz[], $9::timestamptz[], $10::bool[], $11::timestamptz[])
                AS new (key, parent, parent_flow_id, parent_run_id, expected, tally, keys,
                    active_at, completed_at, forced, stalled_at)
            WHERE runs.key = new.key";
        query(update)
            .bind(column(&runs, |(key, _)| key))
            .bind(column(&runs, |(_, run)| run.parent.as_ref().map(RunName::key)))
            .bind(column(&runs, |(_, run)| {
                run.parent.as_ref().map(|parent| parent.flow_id.as_str())
            }))
            .bind(column(&runs, |(_, run)| {
                run.parent.as_ref().map(|parent| parent.run_id.as_str())
            }))
            .bind(column(&runs, |(_, run)| run.expected.map(Json)))
            .bind(column(&runs, |(_, run)| Json(run.tally)))
            .bind(column(&runs, |(_, run)| run.keys))
            .bind(column(&runs, |(_, run)| run.active_at))
            .bind(column(&runs, |(_, run)| run.completed_at))
            .bind(column(&runs, |(_, run)| run.forced))
            .bind(column(&runs, |(_, run)| run.stalled_at))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Open runs that have been idle this long by the ticks, and have not yet said so.
    pub async fn stalling_runs(&mut self, idle: Span, limit: i64) -> Result<Vec<Run>> {
        let select = concat!(
            "SELECT",
            run_columns!(),
            "FROM runs
             WHERE completed_at IS NULL AND closed_at IS NULL AND stalled_at IS NULL
                AND active_at <= (SELECT passed FROM clock) - make_interval(secs => $1) LIMIT $2"
        );
        Ok(query_as(select).bind(idle.as_seconds()).bind(limit).fetch_all(self.sql()).await?)
    }

    pub async fn find_run(&mut self, name: &RunName) -> Result<Option<Run>> {
        let select = concat!("SELECT", run_columns!(), "FROM runs WHERE key = $1");
        Ok(query_as(select).bind(name.key()).fetch_optional(self.sql()).await?)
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
        Ok(query_as(select).bind(parent.key()).fetch_all(self.sql()).await?)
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
                .bind(run.name.key())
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
