//! Forwarded commands.

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use maud::html;

use super::audit::history;
use super::show;
use crate::message::CommandState;
use crate::ops::{CommandFilter, Window};
use crate::web::Shared;
use crate::web::layout::{Page, ago, badge, choice, filters, pager, table};
use crate::web::query::{Params, Search};

pub async fn list(
    State(site): Shared,
    uri: Uri,
    Search(filter): Search<CommandFilter>,
    Params(window): Params<Window>,
) -> Response {
    let page = site.ops.commands(&filter, window).await.map(|commands| {
        let fields = [("agent", "Agent"), ("type", "Type"), ("id", "Command id")];
        let hint = html! { "No commands match. Forwarded commands are listed here; skipped ones are in the " a href="/audit" { "audit trail" } "." };
        let content = html! {
            section.card {
                (table(&["Command", "Agent", "Type", "Status", "Admitted", "Updated"], &commands.rows, hint, |command| html! {
                    td { (history("id", &command.command_id)) }
                    td { (history("agent", &command.agent_id)) }
                    td { (command.command_type) }
                    td { (badge(command.status.as_str())) }
                    td { (ago(command.admitted_at)) }
                    td { (ago(command.updated_at)) }
                }))
                (pager(&uri, window, commands.next))
            }
        };
        let states = choice("status", CommandState::ALL.map(CommandState::as_str));
        Page::live("/commands", "Commands", content).below(filters("/commands", &filter, &fields, states))
    });
    show(&site, page).await
}
