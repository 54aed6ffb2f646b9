//! HTTP: probes and metrics for machines, and the dashboard with its API for people.

mod access;
mod api;
mod chart;
mod layout;
mod pages;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

use crate::fault::Fault;
use crate::message::MAX_BODY;
use crate::ops::{BadRequest, NotFound, Ops};
use crate::telemetry::{self, Gauges, LaneGauges};
use crate::worker::Worker;

/// A scrape goes without a server's gauges rather than time out.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(2);

struct Site {
    worker: Arc<Worker>,
    ops: Ops,
}

type Shared = State<Arc<Site>>;

pub async fn serve(listener: TcpListener, worker: Arc<Worker>, ops: Ops) -> std::io::Result<()> {
    let site = Arc::new(Site { worker, ops });
    let guarded = pages::routes()
        .nest("/api", api::routes())
        // Percent-encoding can triple an edited body.
        .layer(DefaultBodyLimit::max(4 * MAX_BODY))
        .layer(middleware::from_fn_with_state(site.clone(), access::guard));
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(guarded);
    axum::serve(listener, router.with_state(site)).await
}

async fn ready(State(site): Shared) -> (StatusCode, String) {
    match site.worker.health.problems() {
        problems if problems.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

async fn metrics(State(site): Shared) -> Result<Response, Failure> {
    let (backlog, outstanding, outbox, problems) = tokio::join!(
        if_quick(site.ops.backlog()),
        if_quick(site.ops.outstanding()),
        if_quick(site.ops.outbox()),
        if_quick(site.ops.lane_problems())
    );
    let lanes = outbox.into_iter().flatten().map(|lane| LaneGauges {
        lane: lane.lane.to_string(),
        waiting: lane.waiting,
        parked: lane.parked,
        oldest_seconds: lane.oldest_seconds,
        is_blocked: lane.blocked.is_some(),
    });
    let depths = backlog.into_iter().flatten().map(|queue| (queue.queue, queue.messages)).collect();
    let text = telemetry::render(Gauges {
        ready: site.worker.health.problems().is_empty(),
        depths,
        lane_problems: problems
            .into_iter()
            .flatten()
            .map(|(lane, problem)| (lane, problem.is_some()))
            .collect(),
        outstanding,
        lanes: lanes.collect(),
    })?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

async fn if_quick<T>(answer: impl Future<Output = anyhow::Result<T>>) -> Option<T> {
    tokio::time::timeout(SCRAPE_PATIENCE, answer).await.ok()?.ok()
}

/// An error, which a page shows as a page and the API as JSON.
struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl Failure {
    fn status(&self) -> StatusCode {
        match self.0.downcast_ref() {
            _ if self.0.is::<NotFound>() => StatusCode::NOT_FOUND,
            _ if self.0.is::<BadRequest>() => StatusCode::BAD_REQUEST,
            Some(Fault::Refused(_)) => StatusCode::BAD_REQUEST,
            Some(_) => StatusCode::SERVICE_UNAVAILABLE,
            None => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status(), axum::Json(serde_json::json!({ "error": format!("{:#}", self.0) })))
            .into_response()
    }
}

/// The query string. A field that a form left empty is absent.
struct Params<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let filled: Vec<_> = parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| pair.split_once('=').is_some_and(|(_, value)| !value.is_empty()))
            .collect();
        Ok(Self(
            serde_urlencoded::from_str(&filled.join("&"))
                .map_err(|error| BadRequest(error.to_string()))?,
        ))
    }
}
