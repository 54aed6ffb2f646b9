//! The pages that only list: commands, the audit trail and cleanups.

use axum::extract::State;
use axum::response::Response;
use clap::ValueEnum;
use maud::{Markup, html};

use super::{ROWS, show};
use crate::message::CommandState;
use crate::ops::{AuditFilter, AuditRow, CommandFilter};
use crate::web::layout::{Page, ago, badge, filters, link, number, run_anchor, table};
use crate::web::{Params, Shared};

pub async fn commands(State(site): Shared, Params(filter): Params<CommandFilter>) -> Response {
    let page = site.ops.commands(&filter, ROWS).await.map(|commands| {
        let states = CommandState::value_variants().iter().map(|state| state.as_str()).collect();
        let fields = [("agent", "Agent", &filter.agent), ("type", "Type", &filter.command_type), ("id", "Command id", &filter.id)];
        let hint = html! { "No commands match. Forwarded commands are listed here; skipped ones are in the " a href="/audit" { "audit trail" } "." };
        Page::new("/commands", "Commands", html! {
            (filters(&fields, Some(("status", states, filter.status.map(CommandState::as_str)))))
            section.card #content data-live {
                (table(&["Command", "Agent", "Type", "Status", "Admitted", "Updated"], &commands, hint, |command| html! {
                    td { (history("id", &command.command_id)) }
                    td { (history("agent", &command.agent_id)) }
                    td { (command.command_type) }
                    td { (badge(&command.status)) }
                    td { (ago(command.admitted_at)) }
                    td { (ago(command.updated_at)) }
                }))
            }
        })
    });
    show(&site, page).await
}

pub async fn audit(State(site): Shared, Params(filter): Params<AuditFilter>) -> Response {
    let page = site.ops.audit(&filter, ROWS).await.map(|rows| {
        let fields = [("id", "Record, page, job or command id", &filter.id), ("flow", "Flow", &filter.flow), ("run", "Run", &filter.run), ("agent", "Agent", &filter.agent)];
        let hint = html! { "Nothing matches. Ids are exact and case-sensitive, and rows are kept for " (String::from(site.ops.config().audit.retention)) "." };
        let older = rows.get(ROWS as usize - 1).map(|last| {
            let before = last.id.to_string();
            let params = fields.iter().map(|(name, _, value)| (*name, value.as_deref()));
            link("/audit", &Vec::from_iter(params.chain([("before", Some(before.as_str()))])))
        });
        Page::new("/audit", "Audit", html! {
            (filters(&fields, None))
            section.card #content data-live {
                (table(&["#Row", "When", "Message", "Run or agent", "Outcome", "Why"], &rows, hint, audit_cells))
                @if let Some(older) = older { div.actions { a.button href=(older) { "Older" } } }
            }
        })
    });
    show(&site, page).await
}

fn audit_cells(row: &AuditRow) -> Markup {
    html! {
        td.num.muted { (row.id) }
        td { (ago(row.at)) }
        td { span.muted { (row.kind) } " " @if let Some(id) = &row.subject { (history("id", id)) } }
        td {
            @match (&row.agent_id, &row.run_id) {
                (Some(agent), _) => { (history("agent", agent)) " " span.muted { (row.command_type.as_deref().unwrap_or_default()) } }
                (None, Some(_)) => (run_anchor(&row.flow_id, &row.run_id)),
                (None, None) => (row.owner()),
            }
        }
        td { (badge(&row.outcome)) }
        td.muted { (row.explanation()) }
    }
}

fn history(param: &str, value: &str) -> Markup {
    html! { a href=(link("/audit", &[(param, Some(value))])) { (value) } }
}

pub async fn cleanups(State(site): Shared) -> Response {
    let page = site.ops.cleanups(ROWS).await.map(|cleanups| {
        let headings = ["What", "Trigger", "Finished", "#Runs", "#Redis keys", "#Rows", "#Patterns (empty)", "#Took", "Errors"];
        let hint = html! { "No cleanups yet. Publish " code { "flow.finished" } " when a run is over, or let it expire." };
        Page::new("/cleanups", "Cleanups", html! {
            section.card #content data-live {
                (table(&headings, &cleanups, hint, |cleanup| html! {
                    td { @if cleanup.run_id.is_some() { (run_anchor(&cleanup.flow_id, &cleanup.run_id)) } @else { (cleanup.scope()) } }
                    td { (cleanup.trigger) }
                    td { (cleanup.finished_at.map_or_else(|| badge("pending"), ago)) }
                    @for count in [cleanup.runs, cleanup.keys_deleted, cleanup.rows_deleted] { td.num { (number(count)) } }
                    td.num { (cleanup.patterns_scanned) " (" (cleanup.patterns_empty) ")" }
                    td.num { (number(cleanup.duration_ms)) " ms" }
                    td.bad { (cleanup.errors.join("; ")) }
                }))
            }
        })
    });
    show(&site, page).await
}
