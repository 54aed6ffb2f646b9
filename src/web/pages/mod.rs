//! The dashboard's pages. They are rendered here; the script only refreshes what is marked `data-live`.

mod audit;
mod changes;
mod cleanups;
mod commands;
mod duplicates;
mod lanes;
mod letter;
mod letters;
mod overview;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use maud::html;

use super::layout::Page;
use super::{Shared, Site, status_of};
use crate::ops::{Error, Result};

pub fn routes() -> Router<Arc<Site>> {
    let asset = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::page))
        .route("/runs", get(runs::list))
        .route("/run", get(runs::one).post(runs::complete))
        .route("/commands", get(commands::list))
        .route("/audit", get(audit::list))
        .route("/forget", get(audit::ask_to_forget).post(audit::forget))
        .route("/duplicates", get(duplicates::list))
        .route("/changes/{id}", get(changes::one))
        .route("/run/gaps", get(runs::gaps))
        .route("/lanes", get(lanes::list))
        .route("/cleanups", get(cleanups::list))
        .route("/dead-letters", get(letters::list).post(letters::change))
        .route("/dead-letters/{id}", get(letter::one).post(letter::change))
        .route("/assets/style.css", asset("text/css", include_str!("../assets/style.css")))
        .route("/assets/app.js", asset("text/javascript", include_str!("../assets/app.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(async |State(site): Shared| {
            show(&site, Err(Error::NotFound("there is no such page".to_owned()))).await
        })
}

/// A page, or its failure in the same frame.
async fn show(site: &Site, page: Result<Page>) -> Response {
    match page {
        Ok(page) => page.render(site).await.into_response(),
        Err(error) => {
            let status = status_of(&error);
            let content = html! { p.notice.bad #failure role="alert" data-passing[matches!(error, Error::Unavailable(_))] { (error) } };
            let page = Page::live("", status.canonical_reason().unwrap_or_default(), content);
            (status, page.render(site).await).into_response()
        }
    }
}
