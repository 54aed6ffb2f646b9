//! Cleanups, and what each pending one waits for.

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use maud::{Markup, html};

use super::show;
use crate::ops::{Cleanup, Window};
use crate::web::Shared;
use crate::web::layout::{Page, ago, badge, number, pager, run_anchor, table};
use crate::web::query::Params;

pub async fn list(State(site): Shared, uri: Uri, Params(window): Params<Window>) -> Response {
    let page = site.ops.cleanups(window).await.map(|cleanups| {
        let headings = ["What", "Trigger", "Finished", "#Runs", "#Redis keys", "#Rows", "#Patterns (empty)", "#Took", "Errors"];
        let hint = html! { "No cleanups yet. Publish " code { "flow.finished" } " when a run is over, or let it expire." };
        let content = html! {
            section.card { (table(&headings, &cleanups.rows, hint, cells)) (pager(&uri, window, cleanups.next)) }
        };
        Page::live("/cleanups", "Cleanups", content)
    });
    show(&site, page).await
}

fn cells(cleanup: &Cleanup) -> Markup {
    html! {
        td { @if cleanup.run_id.is_some() { (run_anchor(&cleanup.flow_id, &cleanup.run_id)) } @else { (cleanup.scope()) } }
        td { (cleanup.trigger.as_str()) }
        @if let Some(finished_at) = cleanup.finished_at {
            td { (ago(finished_at)) }
            @for count in [cleanup.runs, cleanup.keys_deleted, cleanup.rows_deleted] { td.num { (number(count)) } }
            td.num { (cleanup.patterns_scanned) " (" (cleanup.patterns_empty) ")" }
            td.num { (number(cleanup.duration_ms)) " ms" }
            td.bad { (cleanup.errors.join("; ")) }
        } @else {
            td { (badge("pending")) }
            td.muted colspan="6" { "It waits for " (cleanup.waits_for.as_deref().unwrap_or_default()) "." }
        }
    }
}
