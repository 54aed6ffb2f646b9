//! Runs, and one run with what blocks it.

use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::show;
use crate::message::RunName;
use crate::ops::{LetterFilter, RunFilter, RunLetters, RunState, RunView, Window, counted};
use crate::web::Shared;
use crate::web::api::Named;
use crate::web::layout::{Page, ago, badge, choice, filters, number, pager, table};
use crate::web::query::{Params, Search, filtered};

pub async fn list(
    State(site): Shared,
    uri: Uri,
    Search(filter): Search<RunFilter>,
    Params(window): Params<Window>,
) -> Response {
    let page = site.ops.runs(&filter, window).await.map(|runs| {
        let content = html! {
            section.card {
                @if !filter.subflows && filter.parent_flow.is_none() {
                    h2 { "Top-level runs" a href=(filtered("/runs", &RunFilter { subflows: true, ..filter.clone() })) { "Show subflows too" } }
                }
                (rows(&runs.rows))
                (pager(&uri, window, runs.next))
            }
        };
        let states = choice("state", RunState::ALL.map(RunState::as_str));
        Page::live("/runs", "Runs", content).below(filters("/runs", &filter, &[("flow", "Flow")], states))
    });
    show(&site, page).await
}

pub async fn one(State(site): Shared, Params(name): Params<RunName>) -> Response {
    let page =
        site.ops.run(&name).await.map(|run| Page::live("/runs", name.to_string(), details(&run)));
    show(&site, page).await
}

pub async fn gaps(
    State(site): Shared,
    uri: Uri,
    Params(name): Params<Named>,
    Params(window): Params<Window>,
) -> Response {
    let name = RunName::from(name);
    let page = site.ops.gaps(&name, window).await.map(|gaps| {
        let content = html! {
            section.card {
                (table(&["Of", "#From", "#To"], &gaps.rows, html! { "No gaps." }, |gap| html! {
                    td { (gap.of) } td.num { (gap.from) } td.num { (gap.to) }
                }))
                (pager(&uri, window, gaps.next))
            }
        };
        Page::live("/runs", format!("The gaps of {name}"), content)
    });
    show(&site, page).await
}

pub async fn complete(State(site): Shared, Params(name): Params<RunName>) -> Response {
    match site.ops.complete(&name).await {
        Ok(_) => Redirect::to(&filtered("/run", &name)).into_response(),
        Err(error) => show(&site, Err(error)).await,
    }
}

fn rows(runs: &[RunView]) -> Markup {
    let hint = html! { "No runs match. A run appears with the first message that names its " code { "flow_id" } "." };
    table(&["Run", "State", "Progress", "Blocked by", "Last active"], runs, hint, |run| {
        html! {
            td { a href=(filtered("/run", &run.name)) { (run.name) } @if run.parent_run.is_some() { " " span.muted { "subflow" } } }
            td { (state(run)) }
            td { (bars(run)) }
            td.muted { (run.blockers().join(" · ")) }
            td { (ago(run.active_at)) }
        }
    })
}

fn state(run: &RunView) -> Markup {
    html! { (badge(run.state.as_str())) @if run.forced { " " (badge("forced")) } }
}

fn bars(run: &RunView) -> Markup {
    html! {
        @for (noun, had, wanted) in run.counts() {
            label.meter {
                @let is_full = wanted.is_some_and(|wanted| had >= wanted);
                progress.full[is_full] value=(wanted.map_or(0, |_| had.max(is_full.into()))) max=(wanted.unwrap_or(1).max(1)) {}
                span { (number(had as i64)) @if let Some(wanted) = wanted { " / " (number(wanted as i64)) } " " (noun) }
            }
        }
    }
}

fn letters(name: &RunName, RunLetters { own, of_subflows, unnamed }: RunLetters) -> Markup {
    let link = |subflows, unnamed| {
        filtered("/dead-letters", &LetterFilter { subflows, unnamed, ..LetterFilter::of_run(name) })
    };
    let count = |count: i64| counted(count.unsigned_abs(), "dead letter");
    html! {
        @if own + of_subflows + unnamed > 0 {
            section.card #letters {
                h2 { "Dead letters" }
                @if own + of_subflows > 0 {
                    p { "It has " (count(own)) @if of_subflows > 0 { ", and its subflows have " (number(of_subflows)) } "." }
                    div.actions { a.button.primary href=(link(true, false)) { "See them" } }
                }
                @if unnamed > 0 {
                    p { a href=(link(false, true)) { (count(unnamed)) } " that name no run came while this one was open. They may be its own." }
                }
            }
        }
    }
}

fn details(run: &RunView) -> Markup {
    let here = [("flow", &run.name.flow_id), ("run", &run.name.run_id)];
    let (records, pages) = (run.progress.records, run.progress.pages);
    html! {
        div {
            @if run.missing.is_some() && run.closed_at.is_none() {
                section.card {
                    h2 { "What blocks it" @if run.has_more_gaps() { a #gaps href=(filtered("/run/gaps", &run.name)) { "All gaps" } } }
                    ul { @for blocker in run.blockers() { li { (blocker) } } }
                    form.actions method="post" data-confirm="Send flow.completed now, without what is missing?" { button { "Force completion" } }
                }
            }
            (letters(&run.name, run.dead_letters.unwrap_or_default()))
            section.card {
                h2 { "Progress" a href=(filtered("/audit", &here)) { "Audit trail" } }
                dl {
                    dt { "State" } dd #state { (state(run)) }
                    dt { "Received" } dd { (bars(run)) }
                    dt { "Forwarded" } dd { (number((records.forwarded + pages.forwarded) as i64)) }
                    dt { "Duplicates" } dd { (number((records.duplicates + pages.duplicates) as i64)) }
                    @if run.progress.jobs.failed > 0 { dt { "Failed jobs" } dd { (run.progress.jobs.failed) } }
                    @if let Some(parent) = &run.parent_run { dt { "Parent" } dd { a href=(filtered("/run", parent)) { (parent) } } }
                    @for (event, at) in [("Started", Some(run.started_at)), ("Last active", Some(run.active_at)), ("Completed", run.completed_at), ("Closed", run.closed_at)] {
                        @if let Some(at) = at { dt { (event) } dd { (ago(at)) } }
                    }
                }
            }
            @if !run.subflow_runs.is_empty() {
                section.card {
                    h2 { "Subflows" @if run.has_more_subflows { a href=(filtered("/runs", &RunFilter::under(&run.name))) { "There are more" } } }
                    (rows(&run.subflow_runs))
                }
            }
        }
    }
}
