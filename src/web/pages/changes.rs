//! A replay or discard: its progress, and then what became of the letters.

use axum::extract::{Path, State};
use axum::response::Response;
use maud::{Markup, html};

use super::show;
use crate::ledger::changes::{Action, Change};
use crate::ops::counted;
use crate::web::Shared;
use crate::web::layout::{Page, badge, number, run_anchor, table};

pub async fn one(State(site): Shared, Path(id): Path<i64>) -> Response {
    show(&site, site.ops.change(id).await.map(|change| page(&change))).await
}

pub fn page(change: &Change) -> Page {
    let content = html! {
        section.card {
            @match &change.outcomes {
                None => (progress(change)),
                Some(groups) => (table(&["#Letters", "Outcome", "Reason", "For example"], groups, html! { "No letters were left to change." }, |group| html! {
                    td.num { strong { (number(group.count as i64)) } }
                    td { (badge(group.outcome.as_str())) }
                    td { (group.reason.replace('_', " ")) }
                    td.muted { "#" (group.first_id) " " (group.first_detail.as_deref().unwrap_or_default()) }
                })),
            }
            div.actions {
                a.button href="/dead-letters" { "Back to dead letters" }
                span #run { (run_anchor(&change.flow_id, &change.run_id)) }
            }
        }
    };
    Page::live("/dead-letters", title(change), content)
}

pub fn title(change: &Change) -> String {
    let verb = if change.action == Action::Replay { "Replay" } else { "Discard" };
    format!("{verb} of {}", counted(change.total.unsigned_abs(), "letter"))
}

/// For a change that has not ended well.
pub fn progress(change: &Change) -> Markup {
    let stopped = (!change.is_attended).then_some("its worker has gone");
    html! {
        label.meter { progress value=(change.done) max=(change.total) {} span { (number(change.done)) " of " (number(change.total)) } }
        @match change.error.as_deref().or(stopped) {
            Some(why) => p.bad role="alert" { "It has stopped: " (why) ". The other letters are as they were, so you can start it again." },
            None if change.done == change.total => p.muted { "Waiting to see where the messages end up." },
            None => p.muted { "It goes on if you leave this page." },
        }
    }
}
