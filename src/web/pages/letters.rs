//! Dead letters, grouped by cause and listed.

use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::{changes, show};
use crate::ledger::changes::{Action, WhichChange};
use crate::message::Reason;
use crate::ops::{LetterFilter, LetterGroup, LetterRow, Replay, Window, counted};
use crate::web::Shared;
use crate::web::layout::{Page, ago, badge, choice, filters, number, run_anchor, table};
use crate::web::query::{Params, Search, filtered};

pub const SECTION: &str = "/dead-letters";

/// The button that was pressed.
#[derive(Deserialize)]
pub struct Submitted {
    action: Action,
}

pub async fn list(State(site): Shared, Search(filter): Search<LetterFilter>) -> Response {
    let page = async {
        let groups = site.ops.letter_groups(&filter).await?;
        let letters = site.ops.letters(&filter, Window::default()).await?;
        let unfinished = site.ops.changes(WhichChange::Unfinished).await?;
        let hint = html! { "No dead letters here. A message that cannot be admitted or delivered would be kept on this page, whole." };
        let last = letters.rows.last().filter(|_| letters.next.is_some());
        let older = last.map(|last| {
            filtered(SECTION, &LetterFilter { through: Some(last.id - 1), ..filter.clone() })
        });
        let content = html! {
            @for change in &unfinished {
                section.card { h2 { (changes::title(change)) a href={ "/changes/" (change.id) } { "Follow it" } } (changes::progress(change)) }
            }
            section.card {
                @if !groups.is_empty() { h2 { "By cause" } }
                (table(&["#Count", "Reason", "Cause", "Latest", ""], &groups, hint, |group| group_cells(group, &filter)))
            }
            @if !letters.rows.is_empty() {
                section.card {
                    h2 { "Newest" }
                    (table(&["Letter", "When", "Reason", "Routing key", "Run or lane", "Detail", "Body starts"], &letters.rows, html! {}, letter_cells))
                    @if let Some(older) = older { div.actions { a.button rel="next" href=(older) { "Older" } } }
                }
            }
        };
        let fields = [("flow", "Flow"), ("run", "Run"), ("lane", "Plain lane")];
        let reasons = choice("reason", Reason::ALL.map(Reason::as_str));
        Ok(Page::live(SECTION, "Dead letters", content)
            .below(filters(SECTION, &filter, &fields, reasons)))
    };
    show(&site, page.await).await
}

fn group_cells(group: &LetterGroup, filter: &LetterFilter) -> Markup {
    let these = counted(group.count.unsigned_abs(), "letter");
    let of_group = LetterFilter {
        reason: Some(group.reason),
        cause: Some(group.cause.clone()),
        ..filter.clone()
    };
    // This keeps the action to the letters that were on the page.
    let as_shown = LetterFilter { through: Some(group.last_id), ..of_group.clone() };
    html! {
        td.num { strong { (number(group.count)) } }
        td { (badge(group.reason.as_str())) }
        td { a href=(filtered(SECTION, &of_group)) { (group.cause) } }
        td { (ago(group.last_at)) }
        td {
            form.actions.end method="post" action=(filtered(SECTION, &as_shown)) {
                button name="action" value="replay" data-confirm={ "Replay " (these) "?" } { "Replay all" }
                button.danger name="action" value="discard" data-confirm={ "Discard " (these) " for good?" } { "Discard all" }
            }
        }
    }
}

fn letter_cells(letter: &LetterRow) -> Markup {
    html! {
        td { a.letter href={ (SECTION) "/" (letter.id) } { "#" (letter.id) } }
        td { (ago(letter.at)) }
        td { (badge(letter.reason.as_str())) }
        td { code { (letter.routing_key) } }
        td { (run_anchor(&letter.flow_id, &letter.run_id)) (letter.lane.as_deref().unwrap_or_default()) }
        td.muted { (letter.detail) }
        td.muted { code { (letter.body_start) } }
    }
}

pub async fn change(
    State(site): Shared,
    Params(filter): Params<LetterFilter>,
    Form(form): Form<Submitted>,
) -> Response {
    let start = async {
        let selection = site.ops.select(&filter, false).await?;
        site.ops.start_change(form.action, &filter, selection, Replay::default()).await
    };
    match start.await {
        Ok(started) => {
            // A short one is shown when it has ended.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), started.fates).await;
            Redirect::to(&format!("/changes/{}", started.id)).into_response()
        }
        Err(error) => show(&site, Err(error)).await,
    }
}
