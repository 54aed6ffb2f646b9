//! Cleanup requests. Each is a row that goes through the states in `rules/cleanup.rs`.
//!
//! Every step is a transaction that any worker can take, so a crash loses no more than one.
//! Where a step has `only`, it leaves all other requests alone.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::stores::CleanupStore;
use super::{Listed, Window, Write, column};
use crate::fault::Result;
use crate::message::{Finished, RunKey, RunName};
use crate::rules::Span;
use crate::rules::cleanup::{Request, TWINS_WITHIN};

/// What asked for a cleanup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Trigger {
    /// A `flow.finished` message.
    Finished,
    #[default]
    Operator,
    /// The run was idle for `flows.expire_after`.
    Expired,
    /// The scheduled expiry of old rows.
    Schedule,
}

impl Trigger {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Operator => "operator",
            Self::Expired => "expired",
            Self::Schedule => "schedule",
        }
    }
}

/// A cleanup and its figures.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cleanup {
    pub id: i64,
    #[serde(skip)]
    pub(crate) event_id: Uuid,
    pub trigger: Trigger,
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    pub requested_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// For a pending cleanup, in words.
    pub waits_for: Option<String>,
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
#[derive(Debug)]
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

/// A run that a started request may be able to close.
pub struct Closable {
    pub run: RunKey,
    pub request: i64,
    pub abort: bool,
}

/// A request that is not finished.
pub struct Pending {
    pub id: i64,
    pub request: Request,
    /// One of the runs that it has yet to close.
    pub open_run: Option<RunKey>,
}

impl<Access> CleanupStore<'_, Access> {
    /// Subflows come before their parents.
    pub async fn closable_runs(
        self,
        only: Option<&[i64]>,
        passed: DateTime<Utc>,
        grace: Span,
    ) -> Result<Vec<Closable>> {
        let select =
            query_file!("src/ledger/sql/cleanups/closable.sql", only, passed, grace.before(passed));
        let rows = select.fetch_all(self.tx.sql()).await?.into_iter();
        Ok(rows
            .map(|row| Closable { run: RunKey(row.key), request: row.request, abort: row.abort })
            .collect())
    }

    /// By request and flow. A request's own flow is there even if it had no run to close.
    pub async fn purged(self, requests: &[i64]) -> Result<Vec<Purged>> {
        let select = query_file_as!(Purged, "src/ledger/sql/cleanups/purged.sql", requests);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// Newest first, or just those with these ids.
    pub async fn list(self, ids: Option<&[i64]>, window: Window) -> Result<Listed<Cleanup>> {
        let select = query_file_as!(
            Cleanup,
            "src/ledger/sql/cleanups/list.sql",
            ids,
            window.to_fetch(),
            window.to_skip()
        );
        Ok(window.of(select.fetch_all(self.tx.sql()).await?))
    }

    pub async fn pending(self, ids: &[i64]) -> Result<Vec<Pending>> {
        let select = query_file!("src/ledger/sql/cleanups/pending.sql", ids);
        let pending = select.fetch_all(self.tx.sql()).await?.into_iter().map(|row| Pending {
            id: row.id,
            request: Request {
                abort: row.abort,
                is_for_whole_flow: row.is_for_whole_flow,
                requested_at: row.requested_at,
                is_started: row.is_started,
                is_finished: false,
            },
            open_run: row.open_run.map(RunKey),
        });
        Ok(pending.collect())
    }
}

impl CleanupStore<'_, Write> {
    /// Stores a request, or joins it to a pending one. Returns its id, or `None` if it changes nothing.
    /// One that is `in_doubt` may have been stored before.
    pub async fn request(
        self,
        request: &Finished,
        trigger: Trigger,
        in_doubt: bool,
    ) -> Result<Option<i64>> {
        let (Finished { flow_id, run_id, abort }, trigger) = (request, trigger.as_str());
        if let Some(run_id) = run_id {
            let run = RunName::new(flow_id, run_id).key().0;
            let store = query_file_scalar!(
                "src/ledger/sql/cleanups/request_run.sql",
                trigger,
                flow_id,
                abort,
                run_id,
                run
            );
            return Ok(store.fetch_optional(self.tx.sql()).await?);
        }
        query_file!("src/ledger/sql/cleanups/lock_flows.sql").fetch_one(self.tx.sql()).await?;
        let store = query_file_scalar!(
            "src/ledger/sql/cleanups/request_flow.sql",
            trigger,
            flow_id,
            abort,
            in_doubt,
            TWINS_WITHIN.0 as _,
        );
        Ok(store.fetch_optional(self.tx.sql()).await?)
    }

    /// Locks requests that have not started: those that abort, and then the oldest.
    pub async fn lock_unstarted(self, only: Option<&[i64]>) -> Result<Vec<(i64, Request)>> {
        let select = query_file!("src/ledger/sql/cleanups/lock_unstarted.sql", only);
        let requests = select.fetch_all(self.tx.sql()).await?.into_iter().map(|row| {
            let request = Request {
                abort: row.abort,
                is_for_whole_flow: row.is_for_whole_flow,
                requested_at: row.requested_at,
                is_started: false,
                is_finished: false,
            };
            (row.id, request)
        });
        Ok(requests.collect())
    }

    /// Starts locked requests. A run that sent nothing gets its row.
    pub async fn start(self, ids: &[i64]) -> Result<()> {
        query_file!("src/ledger/sql/cleanups/start.sql", ids).execute(self.tx.sql()).await?;
        Ok(())
    }

    /// Closes locked runs, each for its request.
    pub async fn close_runs(self, runs: &[Closable]) -> Result<()> {
        query_file!(
            "src/ledger/sql/cleanups/close_runs.sql",
            &column(runs, |closable| closable.run.0),
            &column(runs, |closable| closable.request),
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// Locks requests that have nothing left but their sweep and their event.
    pub async fn lock_purged(self, only: Option<&[i64]>) -> Result<Vec<Cleanup>> {
        let lock = query_file!("src/ledger/sql/cleanups/lock_purged.sql", only, false);
        let ids = column(&lock.fetch_all(self.tx.sql()).await?, |row| row.id);
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.tx.cleanups().list(Some(&ids), Window::ALL).await?.rows)
    }

    /// Stores the figures of locked requests, which finishes them.
    pub async fn finish(self, done: &[Cleanup]) -> Result<()> {
        query_file!("src/ledger/sql/cleanups/finish.sql", Json(done) as _)
            .execute(self.tx.sql())
            .await?;
        query_file!("src/ledger/sql/runs/free_names.sql", &column(done, |cleanup| cleanup.id))
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    /// Stores the figures of an expiry of old rows.
    pub async fn record_expiry(self, rows_deleted: i64, duration_ms: i64) -> Result<Cleanup> {
        let add =
            query_file_scalar!("src/ledger/sql/cleanups/add_expiry.sql", rows_deleted, duration_ms);
        let id = add.fetch_one(self.tx.sql()).await?;
        Ok(Cleanup {
            id,
            trigger: Trigger::Schedule,
            rows_deleted,
            duration_ms,
            ..Cleanup::default()
        })
    }
}
