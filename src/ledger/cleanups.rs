//! Cleanup requests. Each is a row that is started, has its runs closed and purged, and is finished.
//!
//! Every step is a transaction that any worker can take, so a crash loses no more than one.
//! Where a step has `only`, it leaves all other requests alone.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{FromRow, query, query_as, query_file, query_file_scalar};
use uuid::Uuid;

use super::{Tx, column};
use crate::fault::Result;
use crate::message::{Finished, RunKey, RunName};
use crate::rules::Span;

/// Two requests for a whole flow that come within this time are one. The first waits that long.
const TWINS_WITHIN: Duration = Duration::from_millis(500);

/// What asked for a cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Finished { in_doubt: bool },
    Operator,
}

/// A cleanup and its figures.
#[derive(Clone, Debug, Default, Serialize, FromRow)]
pub struct Cleanup {
    pub id: i64,
    #[serde(skip)]
    pub event_id: Uuid,
    /// `finished`, `operator`, `expired`, or `schedule` for the expiry of old rows.
    pub trigger: String,
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    pub requested_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    pub runs: i64,
    #[serde(rename = "redis_keys_deleted")]
    pub keys_deleted: i64,
    #[serde(rename = "database_entries_deleted")]
    pub rows_deleted: i64,
    pub patterns_scanned: i64,
    pub patterns_empty: i64,
    pub duration_ms: i64,
    pub errors: Vec<String>,
}

/// The runs of one flow that a cleanup closed, and what purging them came to.
#[derive(Debug, FromRow)]
pub struct Purged {
    pub cleanup: i64,
    pub flow_id: String,
    pub run_ids: Vec<String>,
    pub is_over: bool,
    pub runs: i64,
    pub keys_deleted: i64,
    pub rows_deleted: i64,
    pub since: DateTime<Utc>,
    pub error: Option<String>,
}

macro_rules! cleanup_columns {
    () => {
        " id, event_id, trigger, flow_id, run_id, requested_at, finished_at, runs, keys_deleted, rows_deleted,
          patterns_scanned, patterns_empty, duration_ms, errors "
    };
}

/// Started requests, called `c`, all of whose runs are closed and purged. `$1` is `only`.
/// `OFFSET 0` makes the view a look-up for each request, and not a join with all of it.
macro_rules! purged_requests {
    () => {
        " FROM cleanups c WHERE finished_at IS NULL AND started_at IS NOT NULL AND ($1::bigint[] IS NULL OR id = ANY($1))
            AND NOT EXISTS (SELECT FROM awaited WHERE request = c.id OFFSET 0)
            AND NOT EXISTS (SELECT FROM runs WHERE cleanup = c.id AND purged_at IS NULL) "
    };
}
pub(super) use purged_requests;

impl Tx {
    /// Stores a request, or joins it to a pending one. Returns its id, or `None` if it changes nothing.
    pub async fn request_cleanup(
        &mut self,
        request: &Finished,
        trigger: Trigger,
    ) -> Result<Option<i64>> {
        let Finished { flow_id, run_id, abort } = request;
        let word = if trigger == Trigger::Operator { "operator" } else { "finished" };
        if let Some(run_id) = run_id {
            let run = RunName::new(flow_id, run_id).key().0;
            let store = query_file_scalar!(
                "src/ledger/sql/cleanups/request_run.sql",
                word,
                flow_id,
                abort,
                run_id,
                run
            );
            return Ok(store.fetch_optional(self.sql()).await?);
        }
        query_file!("src/ledger/sql/cleanups/lock_flows.sql").fetch_one(self.sql()).await?;
        let store = query_file_scalar!(
            "src/ledger/sql/cleanups/request_flow.sql",
            word,
            flow_id,
            abort,
            trigger == Trigger::Finished { in_doubt: true },
            TWINS_WITHIN as _,
        );
        Ok(store.fetch_optional(self.sql()).await?)
    }

    /// Starts the requests that abort or whose backlog has passed. A run that sent nothing gets its row.
    pub async fn start_cleanups(&mut self, only: Option<&[i64]>) -> Result<()> {
        let start = "WITH started AS (
                UPDATE cleanups SET started_at = now() WHERE id IN (
                    SELECT id FROM cleanups WHERE finished_at IS NULL AND started_at IS NULL
                        AND ($1::bigint[] IS NULL OR id = ANY($1))
                        AND (abort OR requested_at <= (SELECT passed FROM clock) AND (run IS NOT NULL OR requested_at <= now() - $2))
                    LIMIT 20000 FOR UPDATE SKIP LOCKED
                ) RETURNING run, flow_id, run_id
            ) INSERT INTO runs (key, flow_id, run_id, is_awaited) SELECT *, true FROM started WHERE run IS NOT NULL ORDER BY run
            ON CONFLICT (key) DO UPDATE SET is_awaited = true";
        query(start).bind(only).bind(TWINS_WITHIN).execute(self.sql()).await?;
        Ok(())
    }

    /// Runs that a request may now close: the key, the request, and whether it aborts.
    /// Subflows come before their parents. With `among`, checks again for runs that are now locked.
    pub async fn closable_runs(
        &mut self,
        only: Option<&[i64]>,
        grace: Span,
        among: Option<&[RunKey]>,
    ) -> Result<Vec<(RunKey, i64, bool)>> {
        let select = "SELECT key, request, abort FROM (
                SELECT * FROM awaited, clock
                WHERE closed_at IS NULL AND ($1::bigint[] IS NULL OR request = ANY($1)) AND ($3::uuid[] IS NULL OR key = ANY($3))
                    AND (abort OR completed_at <= passed
                        OR completed_at IS NULL AND expected IS NULL AND active_at <= passed - make_interval(secs => $2))
                LIMIT 5000
            ) AS due ORDER BY (tally->>'height')::int NULLS FIRST LIMIT 500";
        let among = among.map(|keys| column(keys, |key| key.0));
        let select = query_as(select).bind(only).bind(grace.as_seconds()).bind(among);
        let rows = select.fetch_all(self.sql()).await?.into_iter();
        Ok(rows.map(|(key, request, abort)| (RunKey(key), request, abort)).collect())
    }

    /// Closes locked runs, each for a request.
    pub async fn close_runs(&mut self, runs: &[(RunKey, i64, bool)]) -> Result<()> {
        let close = "UPDATE runs SET closed_at = now(), cleanup = request
            FROM unnest($1::uuid[], $2::bigint[]) AS due (key, request) WHERE runs.key = due.key";
        query(close)
            .bind(column(runs, |run| run.0.0))
            .bind(column(runs, |run| run.1))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Locks requests that have nothing left but their sweep and their event.
    pub async fn lock_purged_cleanups(&mut self, only: Option<&[i64]>) -> Result<Vec<Cleanup>> {
        let select = concat!(
            "SELECT",
            cleanup_columns!(),
            purged_requests!(),
            "AND forget_after IS NULL LIMIT 500 FOR UPDATE SKIP LOCKED"
        );
        Ok(query_as(select).bind(only).fetch_all(self.sql()).await?)
    }

    /// By request and flow. A request's own flow is there even if it had no run to close.
    pub async fn purged(&mut self, requests: &[i64]) -> Result<Vec<Purged>> {
        let select = "SELECT cleanup, flow_id, array_remove(array_agg(DISTINCT run_id), NULL) AS run_ids,
                NOT EXISTS (SELECT FROM runs WHERE flow_id = parts.flow_id AND closed_at IS NULL) AS is_over,
                count(closed_at) AS runs, sum(keys_deleted)::bigint AS keys_deleted, sum(rows_deleted)::bigint AS rows_deleted,
                coalesce(min(closed_at), now()) AS since, min(purge_error) AS error
            FROM (
                SELECT cleanup, flow_id, run_id, keys_deleted, rows_deleted, closed_at, purge_error FROM runs WHERE cleanup = ANY($1)
                UNION ALL SELECT id, flow_id, run_id, 0, 0, NULL, NULL FROM cleanups WHERE id = ANY($1)
            ) AS parts GROUP BY cleanup, flow_id";
        Ok(query_as(select).bind(requests).fetch_all(self.sql()).await?)
    }

    /// Stores the figures of locked requests, which finishes them.
    pub async fn finish_cleanups(&mut self, done: &[Cleanup]) -> Result<()> {
        let finish = "UPDATE cleanups SET finished_at = done.finished_at, runs = done.runs,
                keys_deleted = redis_keys_deleted, rows_deleted = database_entries_deleted,
                patterns_scanned = done.patterns_scanned, patterns_empty = done.patterns_empty,
                duration_ms = done.duration_ms, errors = done.errors
            FROM jsonb_to_recordset($1) AS done (id bigint, finished_at timestamptz, runs bigint, redis_keys_deleted bigint,
                database_entries_deleted bigint, patterns_scanned bigint, patterns_empty bigint, duration_ms bigint, errors text[])
            WHERE cleanups.id = done.id";
        query(finish).bind(sqlx::types::Json(done)).execute(self.sql()).await?;
        query_file!("src/ledger/sql/runs/free_names.sql", &column(done, |cleanup| cleanup.id))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Stores the figures of an expiry of old rows.
    pub async fn record_expiry(&mut self, rows_deleted: i64, duration_ms: i64) -> Result<Cleanup> {
        let insert = concat!(
            "INSERT INTO cleanups (trigger, finished_at, rows_deleted, duration_ms) VALUES ('schedule', now(), $1, $2)
             RETURNING", cleanup_columns!()
        );
        Ok(query_as(insert).bind(rows_deleted).bind(duration_ms).fetch_one(self.sql()).await?)
    }

    /// Newest first, or just those with these ids.
    pub async fn list_cleanups(&mut self, ids: Option<&[i64]>, limit: i64) -> Result<Vec<Cleanup>> {
        let select = concat!(
            "SELECT",
            cleanup_columns!(),
            "FROM cleanups WHERE $1::bigint[] IS NULL OR id = ANY($1) ORDER BY id DESC LIMIT $2"
        );
        Ok(query_as(select).bind(ids).bind(limit).fetch_all(self.sql()).await?)
    }
}
