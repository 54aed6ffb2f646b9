//! Each lane and partition, with its owner, backlog and rate.

use axum::extract::State;
use axum::response::Response;
use maud::{Markup, html};

use super::audit::history;
use super::show;
use crate::message::LaneKind;
use crate::ops::LaneView;
use crate::web::Shared;
use crate::web::layout::{Page, number, table};

pub async fn list(State(site): Shared) -> Response {
    let page = site.vitals.lanes().await.map(|lanes| {
        let headings =
            ["Lane", "#Partition", "Kind", "Owner", "#Backlog", "#Outbox", "#A second", ""];
        let content = html! { section.card { (table(&headings, &lanes, html! {}, cells)) } };
        Page::live("/lanes", "Lanes", content)
    });
    show(&site, page).await
}

fn cells(view: &LaneView) -> Markup {
    html! {
        td {
            @if view.kind == LaneKind::Plain {
                (history("lane", &view.lane))
            } @else {
                (view.lane)
            }
        }
        td.num { @if let Some(partition) = view.partition { (partition) } }
        td { (view.kind.as_str()) }
        td { (view.owner.as_deref().unwrap_or("none")) }
        td.num { (number(view.backlog.into())) }
        td.num { (number(view.outbox)) }
        td.num { (format!("{:.1}", view.per_second)) }
        td.warn { (view.remark().unwrap_or_default()) }
    }
}
