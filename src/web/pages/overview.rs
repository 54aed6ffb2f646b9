//! The first page: traffic, backlog, and where duplicates come from.

use axum::extract::State;
use axum::response::Response;
use maud::{Markup, html};

use super::show;
use crate::ops::{Backlog, Source, Stats};
use crate::rules::Span;
use crate::web::api::Period;
use crate::web::layout::{Page, link, number, table};
use crate::web::{Params, Shared, chart, if_quick};

const PERIODS: [(&str, u64); 4] = [("1h", 1), ("6h", 6), ("24h", 24), ("7d", 7 * 24)];

pub async fn page(State(site): Shared, Params(period): Params<Period>) -> Response {
    let since = period.since.unwrap_or(Span::hours(1));
    let step = chart::step(since);
    let (stats, traffic, backlog) = tokio::join!(
        site.ops.stats(since),
        site.ops.traffic(since, step),
        if_quick(site.ops.backlog())
    );
    let page = stats.and_then(|stats| {
        let traffic = traffic?;
        let content = html! {
            nav.tabs aria-label="Period" {
                @for (name, hours) in PERIODS {
                    a href=(link("/", &[("since", Some(name))])) aria-current=[(Span::hours(hours) == since).then_some("true")] { (name) }
                }
            }
            div #content data-live {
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
                    section.card { h2 { "Top duplicate sources" } (sources(&stats)) }
                    section.card { h2 { "Backlog" } (queues(&backlog.unwrap_or_default())) }
                }
            }
        };
        Ok(Page::new("/", "Overview", content))
    });
    show(&site, page).await
}

fn figures(stats: &Stats) -> Markup {
    let now = &stats.outstanding;
    let share =
        100.0 * stats.duplicates as f64 / (stats.forwarded + stats.duplicates).max(1) as f64;
    html! {
        div.figures {
            div.card { span { "Forwarded" } strong { (number(stats.forwarded)) } small { "records, pages and commands" } }
            div.card { span { "Duplicates dropped" } strong { (number(stats.duplicates)) } small { (format!("{share:.1}% of what came in")) } }
            a.card href="/runs" { span { "Open runs" } strong { (number(now.open_runs)) } small.warn[now.stalled_runs > 0] { (number(now.stalled_runs)) " stalled" } }
            a.card href="/dead-letters" {
                span { "Dead letters" } strong.bad[now.dead_letters > 0] { (number(now.dead_letters)) }
                small { @if now.dead_letters > 0 { "waiting for a decision" } @else { "all clear" } }
            }
        }
    }
}

fn sources(stats: &Stats) -> Markup {
    let kinds = [
        ("flow", "/runs", "flow", &stats.by_flow),
        ("command", "/commands", "type", &stats.by_command_type),
        ("agent", "/audit", "agent", &stats.by_agent),
    ];
    let all = kinds.into_iter().flat_map(|(kind, path, param, sources)| {
        sources
            .iter()
            .map(move |source: &Source| (kind, link(path, &[(param, Some(&source.name))]), source))
    });
    let mut top: Vec<_> = all.filter(|(.., source)| source.duplicates > 0).collect();
    top.sort_by_key(|(.., source)| -source.duplicates);
    top.truncate(7);
    let most = top.first().map_or(1, |(.., source)| source.duplicates);
    table(
        &["Source", "", "#Duplicates", "#One every"],
        &top,
        html! { "No duplicates in this period." },
        |(kind, href, source)| {
            html! {
                td { a href=(href) { (source.name) } " " span.muted { (kind) } }
                td.bar { progress.duplicates value=(source.duplicates) max=(most) aria-hidden="true" {} }
                td.num { (number(source.duplicates)) }
                td.num.muted { (source.mean_gap()) }
            }
        },
    )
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
