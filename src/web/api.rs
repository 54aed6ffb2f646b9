//! `/api`: the operations as JSON. docs/operations.md lists them.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::query::{Params, from_offset};
use super::{Failure, Shared, Site};
use crate::ledger::changes::Action;
use crate::message::RunName;
use crate::ops::*;
use crate::rules::Span;

/// A list's `limit` is cut down to this.
const MOST_ROWS: u32 = u16::MAX as u32;

type Answer<T> = Result<Json<T>, Failure>;
type ListAnswer = Result<Response, Failure>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/stats", get(stats))
        .route("/backlog", get(backlog))
        .route("/outbox", get(outbox))
        .route("/lanes", get(lanes))
        .route("/runs", get(runs))
        .route("/run", get(run))
        .route("/run/gaps", get(gaps))
        .route("/run/complete", post(complete))
        .route("/commands", get(commands))
        .route("/audit", get(audit))
        .route("/forget", post(forget))
        .route("/cleanups", get(cleanups))
        .route("/dead-letters", get(letters))
        .route("/dead-letters/summary", get(summary))
        .route("/dead-letters/replay", post(replay))
        .route("/dead-letters/discard", post(discard))
        .route("/dead-letters/{id}", get(letter))
}

#[derive(Deserialize)]
pub struct Period {
    pub since: Option<Span>,
}

/// Unknown fields are refused: a misspelt filter must not widen a discard.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    #[serde(flatten)]
    filter: LetterFilter,
    #[serde(flatten)]
    edit: Edit,
    #[serde(default)]
    all: bool,
    limit: Option<NonZeroUsize>,
    rate: Option<NonZeroU32>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Forgetting {
    #[serde(flatten)]
    what: Forget,
    #[serde(default)]
    dry_run: bool,
}

fn bounded(Params(window): Params<Window>) -> Window {
    Window { limit: window.limit.min(MOST_ROWS), ..window }
}

/// An array, with a `Link` header if the list goes on.
fn list<T: Serialize>(listed: Listed<T>, uri: &Uri) -> ListAnswer {
    let next = listed.next.map(|next| format!("<{}>; rel=\"next\"", from_offset(uri, next.offset)));
    Ok((AppendHeaders(next.map(|next| (header::LINK, next))), Json(listed.rows)).into_response())
}

async fn stats(State(site): Shared, Params(period): Params<Period>) -> Answer<Stats> {
    Ok(Json(site.ops.stats(period.since.unwrap_or(Span::hours(24))).await?))
}

async fn backlog(State(site): Shared) -> Answer<Vec<Backlog>> {
    Ok(Json(site.vitals.backlog().await?))
}

async fn outbox(State(site): Shared) -> Answer<Vec<LaneOutbox>> {
    Ok(Json(site.ops.outbox().await?))
}

async fn lanes(State(site): Shared) -> Answer<Vec<LaneView>> {
    Ok(Json(site.vitals.lanes().await?))
}

async fn runs(
    State(site): Shared,
    uri: Uri,
    Params(filter): Params<RunFilter>,
    window: Params<Window>,
) -> ListAnswer {
    list(site.ops.runs(&filter, bounded(window)).await?, &uri)
}

async fn run(State(site): Shared, Params(name): Params<RunName>) -> Answer<RunView> {
    Ok(Json(site.ops.run(&name).await?))
}

/// A run's name among other parameters.
#[derive(Deserialize)]
pub struct Named {
    flow_id: String,
    #[serde(default = "RunName::default_run")]
    run_id: String,
}

impl From<Named> for RunName {
    fn from(Named { flow_id, run_id }: Named) -> Self {
        Self { flow_id, run_id }
    }
}

async fn gaps(
    State(site): Shared,
    uri: Uri,
    Params(name): Params<Named>,
    window: Params<Window>,
) -> ListAnswer {
    list(site.ops.gaps(&name.into(), bounded(window)).await?, &uri)
}

async fn complete(State(site): Shared, Params(name): Params<RunName>) -> Answer<RunView> {
    Ok(Json(site.ops.complete(&name).await?))
}

async fn commands(
    State(site): Shared,
    uri: Uri,
    Params(filter): Params<CommandFilter>,
    window: Params<Window>,
) -> ListAnswer {
    list(site.ops.commands(&filter, bounded(window)).await?, &uri)
}

async fn audit(
    State(site): Shared,
    uri: Uri,
    Params(filter): Params<AuditFilter>,
    window: Params<Window>,
) -> ListAnswer {
    list(site.ops.audit(&filter, bounded(window)).await?, &uri)
}

async fn forget(
    State(site): Shared,
    Json(Forgetting { what, dry_run }): Json<Forgetting>,
) -> Answer<Forgotten> {
    Ok(Json(site.forget(what, dry_run).await?))
}

async fn cleanups(State(site): Shared, uri: Uri, window: Params<Window>) -> ListAnswer {
    list(site.ops.cleanups(bounded(window)).await?, &uri)
}

async fn letters(
    State(site): Shared,
    uri: Uri,
    Params(filter): Params<LetterFilter>,
    window: Params<Window>,
) -> ListAnswer {
    list(site.ops.letters(&filter, bounded(window)).await?, &uri)
}

async fn summary(
    State(site): Shared,
    Params(filter): Params<LetterFilter>,
) -> Answer<Vec<LetterGroup>> {
    Ok(Json(site.ops.letter_groups(&filter).await?))
}

async fn letter(State(site): Shared, Path(id): Path<i64>) -> Answer<Letter> {
    Ok(Json(site.ops.letter(id).await?))
}

async fn replay(State(site): Shared, Json(change): Json<Change>) -> Answer<Vec<Fate>> {
    change.make(&site, Action::Replay).await
}

async fn discard(State(site): Shared, Json(change): Json<Change>) -> Answer<Vec<Fate>> {
    change.make(&site, Action::Discard).await
}

impl Change {
    /// It goes on if the caller hangs up.
    async fn make(self, site: &Site, action: Action) -> Answer<Vec<Fate>> {
        let Self { filter, edit, all, limit, rate, dry_run } = self;
        let mut selection = site.ops.select(&filter, all).await?;
        if let Some(limit) = limit {
            selection.truncate(limit.get());
        }
        let started = site
            .ops
            .start_change(action, &filter, selection, Replay { edit, rate, dry_run })
            .await?;
        Ok(Json(started.fates.await.map_err(Error::failed)??))
    }
}

impl Site {
    /// It goes on if the caller hangs up.
    pub(super) async fn forget(&self, what: Forget, dry_run: bool) -> Result<Forgotten> {
        let ops = self.ops.clone();
        tokio::spawn(async move { ops.forget(&what, dry_run).await })
            .await
            .map_err(Error::failed)?
    }
}
