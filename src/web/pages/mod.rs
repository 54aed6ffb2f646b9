//! The dashboard's pages. They are rendered here; the script only refreshes what is marked `data-live`.

mod lanes;
mod letters;
mod overview;
mod records;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use maud::html;

use super::layout::Page;
use super::{Failure, Shared, Site};
use crate::ops::NotFound;

/// Rows in a list.
const ROWS: i64 = 100;

pub fn routes() -> Router<Arc<Site>> {
    let asset = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/runs", get(runs::list))
        .route("/run", get(runs::one).post(runs::complete))
        .route("/commands", get(records::commands))
        .route("/audit", get(records::audit))
        .route("/lanes", get(lanes::list))
        .route("/cleanups", get(records::cleanups))
        .route("/dead-letters", get(letters::list).post(letters::change_many))
        .route("/dead-letters/{id}", get(letters::one).post(letters::change_one))
        .route("/assets/style.css", asset("text/css", include_str!("../assets/style.css")))
        .route("/assets/app.js", asset("text/javascript", include_str!("../assets/app.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(async |State(site): Shared| {
            show(&site, Err(NotFound("there is no such page".to_owned()).into())).await
        })
}

/// A page, or its failure in the same frame.
async fn show(site: &Site, page: anyhow::Result<Page>) -> Response {
    match page.map_err(Failure) {
        Ok(page) => page.render(site).await.into_response(),
        Err(failure) => {
            let status = failure.status();
            let content = html! { p.notice.bad role="alert" { (format!("{:#}", failure.0)) } };
            (
                status,
                Page::new("", status.canonical_reason().unwrap_or_default(), content)
                    .render(site)
                    .await,
            )
                .into_response()
        }
    }
}
