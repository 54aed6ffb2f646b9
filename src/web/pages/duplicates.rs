//! Duplicates by flow, lane, command type or agent.

use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::show;
use crate::message::LaneKind;
use crate::ops::{AuditFilter, Dimension, Outcome, Source, Window};
use crate::rules::Span;
use crate::web::layout::{Page, number, pager, table};
use crate::web::query::{Params, filtered};
use crate::web::{Shared, Site};

#[derive(Serialize, Deserialize)]
pub struct Which {
    by: Dimension,
    since: Span,
}

/// The audit rows of the messages that the figures of a period count.
pub fn in_statistics(since: Span) -> AuditFilter {
    AuditFilter { since: Some(since), counted: true, ..AuditFilter::default() }
}

pub async fn list(
    State(site): Shared,
    uri: Uri,
    Params(Which { by, since }): Params<Which>,
    Params(window): Params<Window>,
) -> Response {
    let page = site.ops.sources(by, since, window).await.map(|sources| {
        let content = html! { section.card { (rows(&site, by, since, &sources.rows)) (pager(&uri, window, sources.next)) } };
        Page::live("/", format!("{}, in the last {}", title(by), String::from(since)), content)
    });
    show(&site, page).await
}

/// The first rows, and the sum of the others.
pub fn card(site: &Site, by: Dimension, since: Span, sources: &[Source]) -> Markup {
    html! {
        section.card.sources {
            h2 { (title(by)) }
            (rows(site, by, since, sources))
            @if let Some(last) = sources.last().filter(|last| last.names_after > 0) {
                a.rest href=(filtered("/duplicates", &Which { by, since })) {
                    (number(last.names_after)) " more, with " (number(last.duplicates_after)) " duplicates"
                }
            }
        }
    }
}

fn title(by: Dimension) -> &'static str {
    match by {
        Dimension::Lane => "Duplicates by lane",
        Dimension::Flow => "Duplicates by flow",
        Dimension::CommandType => "Duplicates by command type",
        Dimension::Agent => "Duplicates by agent",
    }
}

fn rows(site: &Site, by: Dimension, since: Span, sources: &[Source]) -> Markup {
    let most = sources.first().map_or(1, |source| source.duplicates.max(1));
    table(
        &["Name", "", "#Duplicates", "#One every"],
        sources,
        html! { "None in this period." },
        |source| {
            html! {
                td {
                    @match link_to_duplicates(site, by, since, &source.name) {
                        Some(link) => a href=(link) { (source.name) },
                        None => (source.name),
                    }
                }
                td.bar { progress.duplicates value=(source.duplicates) max=(most) aria-hidden="true" {} }
                td.num { (number(source.duplicates)) }
                td.num.muted { (source.mean_gap()) }
            }
        },
    )
}

/// The audit trail names a message's lane only if that is a plain one.
fn link_to_duplicates(site: &Site, by: Dimension, since: Span, name: &str) -> Option<String> {
    let mut filter = AuditFilter { outcome: Some(Outcome::Duplicate), ..in_statistics(since) };
    let field = match by {
        Dimension::Flow => &mut filter.flow,
        Dimension::CommandType => &mut filter.command_type,
        Dimension::Agent => &mut filter.agent,
        Dimension::Lane if site.ops.config().lanes.get(name)?.kind == LaneKind::Plain => {
            &mut filter.lane
        }
        Dimension::Lane => return None,
    };
    *field = Some(name.to_owned());
    Some(filtered("/audit", &filter))
}
