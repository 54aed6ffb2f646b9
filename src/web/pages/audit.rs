//! The audit trail, and forgetting what it shows.

use axum::extract::State;
use axum::response::Response;
use maud::{Markup, html};

use super::show;
use crate::ops::{AuditFilter, AuditRow, Forget, Outcome, Window};
use crate::web::Shared;
use crate::web::layout::{Page, ago, badge, choice, filters, run_anchor, table};
use crate::web::query::{Params, Search, filtered};

pub async fn list(State(site): Shared, Search(filter): Search<AuditFilter>) -> Response {
    let page = site.ops.audit(&filter, Window::default()).await.map(|listed| {
        let fields = [("id", "Id"), ("flow", "Flow"), ("run", "Run"), ("agent", "Agent"), ("lane", "Plain lane")];
        let hint = html! { "Nothing matches. Ids are exact and case-sensitive, and rows are kept for " (String::from(site.ops.config().audit.retention)) "." };
        let last = listed.rows.last().filter(|_| listed.next.is_some());
        let older = last.map(|last| filtered("/audit", &AuditFilter { before: Some(last.id), ..filter.clone() }));
        let content = html! {
            section.card {
                (table(&["#Row", "When", "Message", "Run or agent", "Outcome", "Why", ""], &listed.rows, hint, cells))
                @if let Some(older) = older { div.actions { a.button rel="next" href=(older) { "Older" } } }
            }
        };
        let outcomes = choice("outcome", Outcome::OF_MESSAGES.map(Outcome::as_str));
        Page::live("/audit", "Audit", content).below(filters("/audit", &filter, &fields, outcomes))
    });
    show(&site, page).await
}

fn cells(row: &AuditRow) -> Markup {
    html! {
        td.num.muted { (row.id) }
        td { (ago(row.at)) }
        td { span.muted { (row.kind) } " " @if let Some(id) = &row.subject { (history("id", id)) } }
        td {
            @if let Some(agent) = &row.agent_id {
                (history("agent", agent)) " " @if let Some(name) = &row.command_type { (history("type", name)) }
            } @else if row.run_id.is_some() {
                (run_anchor(&row.flow_id, &row.run_id))
            } @else if let Some(flow_id) = &row.flow_id {
                (history("flow", flow_id))
            } @else if let Some(lane) = &row.lane {
                (history("lane", lane))
            }
        }
        td { (badge(row.outcome.as_str())) }
        td.muted {
            (row.explanation())
            @if let Some(original) = &row.duplicate_of {
                @let its_row = AuditFilter { id: original.subject.clone(), before: Some(original.id + 1), ..AuditFilter::default() };
                " " a href=(filtered("/audit", &its_row)) { "original" }
            }
        }
        td { @if row.outcome == Outcome::Duplicate && matches!(row.kind.as_str(), "record" | "page" | "message") { (forget_button(row)) } }
    }
}

/// A link to the rows that have this value.
pub fn history(field: &str, value: &str) -> Markup {
    html! { a href=(filtered("/audit", &[(field, value)])) { (value) } }
}

fn forget_button(row: &AuditRow) -> Markup {
    let target =
        filtered("/forget", &[("flow", &row.flow_id), ("lane", &row.lane), ("id", &row.subject)]);
    html! { a.button.forget href=(target) { "Forget…" } }
}

/// Says what would be forgotten, and asks.
pub async fn ask_to_forget(State(site): Shared, Search(what): Search<Forget>) -> Response {
    let fields = [("flow", "Flow"), ("lane", "Or plain lane"), ("id", "Id, or empty for all")];
    let form = filters("/forget", &what, &fields, None);
    let mut found = None;
    if what.flow.is_some() || what.lane.is_some() {
        found = Some(site.ops.forget(&what, true).await);
    }
    let content = html! {
        section.card {
            p { "After a flow, a plain lane or one id is forgotten, its next copy is forwarded again, once. Open runs stay open." }
            @match found {
                None => {}
                Some(Err(error)) => p.notice.bad role="alert" { (error) },
                Some(Ok(found)) => form.actions method="post" action=(filtered("/forget", &what)) {
                    button.primary { "Forget " (what) }
                    span.muted { (found.in_words()) }
                },
            }
        }
    };
    show(&site, Ok(Page::still("/audit", "Forget", content).below(form))).await
}

pub async fn forget(State(site): Shared, Params(what): Params<Forget>) -> Response {
    let page = site.forget(what.clone(), false).await.map(|found| {
        let content = html! { section.card { p { "Forgot " (what) ": " (found.in_words()) ". Its producer can now send it again." } } };
        Page::still("/audit", "Forgotten", content)
    });
    show(&site, page).await
}
