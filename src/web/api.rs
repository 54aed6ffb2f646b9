//! `/api`: the operations as JSON. docs/operations.md lists them.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use super::{Failure, Params, Shared, Site};
use crate::message::RunName;
use crate::ops::*;
use crate::rules::Span;

type Answer<T> = Result<Json<T>, Failure>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/stats", get(stats))
        .route("/backlog", get(backlog))
        .route("/outbox", get(outbox))
        .route("/lanes", get(lanes))
        .route("/runs", get(runs))
        .route("/run", get(run))
        .route("/run/complete", post(complete))
        .route("/commands", get(commands))
        .route("/audit", get(audit))
        .route("/cleanups", get(cleanups))
        .route("/dead-letters", get(letters))
        .route("/dead-letters/summary", get(summary))
        .route("/dead-letters/replay", post(replay))
        .route("/dead-letters/discard", post(discard))
        .route("/dead-letters/{id}", get(letter))
}

#[derive(Deserialize)]
struct Limit {
    limit: Option<u16>,
}

impl Limit {
    fn rows(&self) -> i64 {
        self.limit.unwrap_or(100).into()
    }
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
    #[serde(default)]
    dry_run: bool,
}

async fn stats(State(site): Shared, Params(period): Params<Period>) -> Answer<Stats> {
    Ok(Json(site.ops.stats(period.since.unwrap_or(Span::hours(24))).await?))
}

async fn backlog(State(site): Shared) -> Answer<Vec<Backlog>> {
    Ok(Json(site.ops.backlog().await?))
}

async fn outbox(State(site): Shared) -> Answer<Vec<LaneOutbox>> {
    Ok(Json(site.ops.outbox().await?))
}

async fn lanes(State(site): Shared) -> Answer<Vec<LaneView>> {
    Ok(Json(site.ops.lanes().await?))
}

async fn runs(
    State(site): Shared,
    Params(filter): Params<RunFilter>,
    Params(limit): Params<Limit>,
) -> Answer<Vec<RunView>> {
    Ok(Json(site.ops.runs(&filter, limit.rows()).await?))
}

async fn run(State(site): Shared, Params(name): Params<RunName>) -> Answer<RunView> {
    Ok(Json(site.ops.run(&name).await?))
}

async fn complete(State(site): Shared, Params(name): Params<RunName>) -> Answer<RunView> {
    Ok(Json(site.ops.complete(&name).await?))
}

async fn commands(
    State(site): Shared,
    Params(filter): Params<CommandFilter>,
    Params(limit): Params<Limit>,
) -> Answer<Vec<CommandRow>> {
    Ok(Json(site.ops.commands(&filter, limit.rows()).await?))
}

async fn audit(
    State(site): Shared,
    Params(filter): Params<AuditFilter>,
    Params(limit): Params<Limit>,
) -> Answer<Vec<AuditRow>> {
    Ok(Json(site.ops.audit(&filter, limit.rows()).await?))
}

async fn cleanups(State(site): Shared, Params(limit): Params<Limit>) -> Answer<Vec<Cleanup>> {
    Ok(Json(site.ops.cleanups(limit.rows()).await?))
}

async fn letters(
    State(site): Shared,
    Params(filter): Params<LetterFilter>,
    Params(limit): Params<Limit>,
) -> Answer<Vec<LetterRow>> {
    Ok(Json(site.ops.letters(&filter, limit.rows()).await?))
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
    let selection = site.ops.select(&change.filter, change.all).await?;
    Ok(Json(site.ops.replay(&selection, &change.edit, change.dry_run, drop).await?))
}

async fn discard(State(site): Shared, Json(change): Json<Change>) -> Answer<Vec<Fate>> {
    let selection = site.ops.select(&change.filter, change.all).await?;
    Ok(Json(site.ops.discard(&selection, change.dry_run, drop).await?))
}
