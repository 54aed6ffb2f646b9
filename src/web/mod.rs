//! HTTP: probes and metrics for machines, and the dashboard with its API for people.

mod access;
mod api;
mod chart;
mod layout;
mod pages;
mod query;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;

use crate::config::Config;
use crate::ledger::Share;
use crate::message::MAX_BODY;
use crate::ops::{Error, Ops, Result};
use crate::telemetry::{self, Gauges, LaneGauges};
use crate::worker::Worker;

/// A scrape goes without a server's gauges rather than time out.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Site {
    worker: Arc<Worker>,
    ops: Arc<Ops>,
    /// For the quick questions that `/metrics` and the banners ask. It has connections of its own.
    vitals: Ops,
}

type Shared = State<Arc<Site>>;

impl Site {
    pub fn new(worker: Arc<Worker>) -> Result<Self> {
        let ops = |share| Ops::new(Config::clone(&worker.backend.config), share);
        Ok(Self { ops: ops(Share::PAGES)?.into(), vitals: ops(Share::VITALS)?, worker })
    }
}

pub async fn serve(listener: TcpListener, site: Site) -> std::io::Result<()> {
    let site = Arc::new(site);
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
        if_quick(site.vitals.backlog()),
        if_quick(site.vitals.outstanding()),
        if_quick(site.vitals.outbox()),
        if_quick(site.vitals.lane_problems())
    );
    let is_complete =
        backlog.is_some() && outstanding.is_some() && outbox.is_some() && problems.is_some();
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
        is_complete,
        depths,
        lane_problems: problems
            .into_iter()
            .flatten()
            .map(|(lane, problem)| (lane, problem.is_some()))
            .collect(),
        outstanding,
        lanes: lanes.collect(),
    })
    .map_err(Error::failed)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response())
}

async fn if_quick<T>(answer: impl Future<Output = Result<T>>) -> Option<T> {
    tokio::time::timeout(SCRAPE_PATIENCE, answer).await.ok()?.ok()
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::BadRequest(_) => StatusCode::BAD_REQUEST,
        Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// As the API answers. A page shows it in the usual frame.
pub struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (status_of(&self.0), axum::Json(serde_json::json!({ "error": self.0.to_string() })))
            .into_response()
    }
}
