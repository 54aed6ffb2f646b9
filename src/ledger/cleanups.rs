//! Cleanup requests. Each is a row that is started, has its runs closed and purged, and is finished.
//!
//! Every step is a transaction that any worker can take, so a crash loses no more than one.
//! Where a step has `only`, it leaves all other requests alone.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{SETTLE, Tx, column};
use crate::fault::Result;
use crate::message::{Finished, RunName};
use crate::rules::Span;

/// What asked for a cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Finished { redelivered: bool },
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
        let of_run = "INSERT INTO cleanups (trigger, flow_id, abort, run_id, run) SELECT $1, $2, $3, $4, $5
            WHERE $1 = 'operator' OR NOT EXISTS (SELECT FROM runs WHERE key = $5 AND closed_at IS NOT NULL)
            ON CONFLICT (run) WHERE finished_at IS NULL DO UPDATE SET abort = cleanups.abort OR excluded.abort
            RETURNING id";
        // A flow may be finished again and again, each time for the runs so far. A redelivery is
        // taken for a repeat if the last request was moments ago, or no run has begun since. An
        // abort takes over a pending request, and a twin joins one that was only just made.
        let of_flow = "WITH repeated AS (
                SELECT FROM cleanups c WHERE $4 AND flow_id = $2 AND run_id IS NULL AND abort >= $3
                    AND (requested_at > now() - interval '1 minute'
                        OR NOT EXISTS (SELECT FROM runs WHERE flow_id = $2 AND started_at > c.started_at))
            ), joined AS (
                UPDATE cleanups SET abort = $3, started_at = NULL, forget_after = ''
                WHERE finished_at IS NULL AND NOT EXISTS (TABLE repeated) AND id = (
                    SELECT max(id) FROM cleanups WHERE flow_id = $2 AND run_id IS NULL AND finished_at IS NULL
                        AND ($3 OR NOT abort AND started_at IS NULL AND requested_at > now() - make_interval(secs => $5))
                ) RETURNING id
            ), added AS (
                INSERT INTO cleanups (trigger, flow_id, abort, forget_after) SELECT $1, $2, $3, ''
                WHERE NOT EXISTS (TABLE repeated) AND NOT EXISTS (TABLE joined) RETURNING id
            ) TABLE joined UNION ALL TABLE added";
        let store = query_scalar(if run_id.is_some() { of_run } else { of_flow })
            .bind(if trigger == Trigger::Operator { "operator" } else { "finished" })
            .bind(flow_id)
            .bind(abort);
        let store = match run_id {
            Some(run_id) => store.bind(run_id).bind(RunName::new(flow_id, run_id).key()),
            None => {
                let lock = "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' finish', 0))";
                query(lock).execute(self.sql()).await?;
                store
                    .bind(trigger == Trigger::Finished { redelivered: true })
                    .bind(SETTLE.as_secs_f64())
            }
        };
        Ok(store.fetch_optional(self.sql()).await?)
    }

    /// Starts the requests that abort or whose backlog has passed. A run that sent nothing gets its row.
    pub async fn start_cleanups(&mut self, only: Option<&[i64]>) -> Result<()> {
        let start = "WITH started AS (
                UPDATE cleanups SET started_at = now() WHERE id IN (
                    SELECT id FROM cleanups WHERE finished_at IS NULL AND started_at IS NULL
                        AND ($1::bigint[] IS NULL OR id = ANY($1)) AND (abort OR requested_at <= (SELECT passed FROM clock))
                    LIMIT 20000 FOR UPDATE SKIP LOCKED
                ) RETURNING run, flow_id, run_id
            ) INSERT INTO runs (key, flow_id, run_id) SELECT * FROM started WHERE run IS NOT NULL ORDER BY run
            ON CONFLICT DO NOTHING";
        query(start).bind(only).execute(self.sql()).await?;
        Ok(())
    }

    /// Runs that a request may now close: the key, the request, and whether it aborts.
    /// Subflows come before their parents. With `among`, checks again for runs that are now locked.
    pub async fn closable_runs(
        &mut self,
        only: Option<&[i64]>,
        grace: Span,
        among: Option<&[Uuid]>,
    ) -> Result<Vec<(Uuid, i64, bool)>> {
        let select = "SELECT key, request, abort FROM (
                SELECT * FROM awaited, clock
                WHERE closed_at IS NULL AND ($1::bigint[] IS NULL OR request = ANY($1)) AND ($3::uuid[] IS NULL OR key = ANY($3))
                    AND (abort OR completed_at <= passed
                        OR completed_at IS NULL AND expected IS NULL AND active_at <= passed - make_interval(secs => $2))
                LIMIT 5000
            ) AS due ORDER BY (tally->>'height')::int NULLS FIRST LIMIT 500";
        Ok(query_as(select)
            .bind(only)
            .bind(grace.as_seconds())
            .bind(among)
            .fetch_all(self.sql())
            .await?)
    }

    /// Closes locked runs, each for a request.
    pub async fn close_runs(&mut self, runs: &[(Uuid, i64, bool)]) -> Result<()> {
        let close = "UPDATE runs SET closed_at = now(), cleanup = request
            FROM unnest($1::uuid[], $2::bigint[]) AS due (key, request) WHERE runs.key = due.key";
        query(close)
            .bind(column(runs, |run| run.0))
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
