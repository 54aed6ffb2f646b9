//! The first page: traffic, backlog, and where duplicates come from.

use axum::extract::State;
use axum::response::Response;
use maud::{Markup, html};

use super::duplicates::{self, in_statistics};
use super::show;
use crate::ops::{AuditFilter, Backlog, Dimension, Outcome, RunFilter, RunState, Stats, Window};
use crate::rules::Span;
use crate::web::api::Period;
use crate::web::layout::{Page, number, table};
use crate::web::query::{Params, filtered};
use crate::web::{Shared, chart, if_quick};

const PERIODS: [(&str, u64); 4] = [("1h", 1), ("6h", 6), ("24h", 24), ("7d", 7 * 24)];
/// Each table of duplicates has one more row for the rest.
const TOP_SOURCES: Window = Window::first(5);

pub async fn page(State(site): Shared, Params(period): Params<Period>) -> Response {
    let since = period.since.unwrap_or(Span::hours(1));
    let step = chart::step(since);
    let (stats, traffic, backlog) = tokio::join!(
        site.ops.stats_in_short(since, TOP_SOURCES),
        site.ops.traffic(since, step),
        if_quick(site.vitals.backlog())
    );
    let page = stats.and_then(|stats| {
        let traffic = traffic?;
        let tables = [
            (Dimension::Flow, &stats.by_flow),
            (Dimension::Lane, &stats.by_lane),
            (Dimension::CommandType, &stats.by_command_type),
            (Dimension::Agent, &stats.by_agent),
        ];
        let content = html! {
            nav.tabs aria-label="Period" {
                @for (name, hours) in PERIODS {
                    a href={ "/?since=" (name) } aria-current=[(Span::hours(hours) == since).then_some("true")] { (name) }
                }
            }
            (figures(&stats))
            section.card {
                h2 { "Messages" span.legend { span.forwarded { "forwarded" } span.duplicates { "duplicates" } span.muted { "UTC" } } }
                @if traffic.is_empty() {
                    div.empty { "Nothing has come through in this period. Try " code { "flowgate publish --flow demo records.jsonl" } }
                } @else {
                    (chart::traffic(&traffic, step))
                }
            }
            div.columns {
                @for (by, sources) in tables { (duplicates::card(&site, by, since, sources)) }
            }
            section.card { h2 { "Backlog" } (queues(&backlog.unwrap_or_default())) }
        };
        Ok(Page::live("/", "Overview", content))
    });
    show(&site, page).await
}

fn figures(stats: &Stats) -> Markup {
    let now = &stats.outstanding;
    let share =
        100.0 * stats.duplicates as f64 / (stats.forwarded + stats.duplicates).max(1) as f64;
    let messages = |outcome| {
        filtered("/audit", &AuditFilter { outcome: Some(outcome), ..in_statistics(stats.since) })
    };
    let runs = |state| {
        filtered(
            "/runs",
            &RunFilter { state, incomplete: true, subflows: true, ..RunFilter::default() },
        )
    };
    html! {
        div.figures {
            a.card #forwarded href=(messages(Outcome::Forwarded)) {
                span { "Forwarded" } strong { (number(stats.forwarded)) } small { "since " (stats.from.format("%b %-d, %H:%M UTC")) }
            }
            a.card #duplicates href=(messages(Outcome::Duplicate)) {
                span { "Duplicates dropped" } strong { (number(stats.duplicates)) } small { (format!("{share:.1}% of what came in")) }
            }
            div.card {
                a #open-runs href=(runs(None)) { span { "Open runs" } strong { (number(now.open_runs)) } }
                a href=(runs(Some(RunState::Stalled))) { small.warn[now.stalled_runs > 0] { (number(now.stalled_runs)) " stalled" } }
            }
            a.card href="/dead-letters" {
                span { "Dead letters" } strong.bad[now.dead_letters > 0] { (number(now.dead_letters)) }
                small { @if now.dead_letters > 0 { "waiting for a decision" } @else { "all clear" } }
            }
        }
    }
}

fn queues(backlog: &[Backlog]) -> Markup {
    let most = backlog.iter().map(|queue| queue.messages).max().unwrap_or(0).max(1000);
    table(&["Queue", "", "#Waiting"], backlog, html! { "The broker is not answering." }, |queue| {
        html! {
            td { code { (queue.queue) } }
            td.bar { progress value=(queue.messages) max=(most) aria-hidden="true" {} }
            td.num { (number(queue.messages.into())) }
        }
    })
}
