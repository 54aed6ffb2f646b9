//! Runs, and one run with what blocks it.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use clap::ValueEnum;
use maud::{Markup, html};

use super::{ROWS, show};
use crate::message::RunName;
use crate::ops::{RunFilter, RunState, RunView};
use crate::web::layout::{Page, ago, badge, filters, link, number, run_link, table};
use crate::web::{Params, Shared};

pub async fn list(State(site): Shared, Params(filter): Params<RunFilter>) -> Response {
    let page = site.ops.runs(&filter, ROWS).await.map(|runs| {
        let states = RunState::value_variants().iter().map(|state| state.as_str()).collect();
        Page::new("/runs", "Runs", html! {
            (filters(&[("flow", "Flow", &filter.flow)], Some(("state", states, filter.state.map(RunState::as_str)))))
            section.card #content data-live { (rows(&runs)) }
        })
    });
    show(&site, page).await
}

pub async fn one(State(site): Shared, Params(name): Params<RunName>) -> Response {
    let page =
        site.ops.run(&name).await.map(|run| Page::new("/runs", name.to_string(), details(&run)));
    show(&site, page).await
}

pub async fn complete(State(site): Shared, Params(name): Params<RunName>) -> Response {
    match site.ops.complete(&name).await {
        Ok(_) => Redirect::to(&run_link("/run", &name)).into_response(),
        Err(error) => show(&site, Err(error)).await,
    }
}

fn rows(runs: &[RunView]) -> Markup {
    let hint = html! { "No runs match. A run appears with the first message that names its " code { "flow_id" } "." };
    table(&["Run", "State", "Progress", "Blocked by", "Last active"], runs, hint, |run| {
        html! {
            td { a href=(run_link("/run", &run.name)) { (run.name) } @if run.parent_run.is_some() { " " span.muted { "subflow" } } }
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

fn details(run: &RunView) -> Markup {
    let here = [("flow", Some(run.name.flow_id.as_str())), ("run", Some(run.name.run_id.as_str()))];
    let (records, pages) = (run.progress.records, run.progress.pages);
    html! {
        div #content data-live {
            @if let Some(missing) = run.missing.as_ref().filter(|_| run.closed_at.is_none()) {
                section.card {
                    h2 { "What blocks it" }
                    ul { @for blocker in run.blockers() { li { (blocker) } } }
                    div.actions {
                        @if missing.dead_letters > 0 { a.button.primary href=(link("/dead-letters", &here)) { "See its dead letters" } }
                        form method="post" data-confirm="Send flow.completed now, without what is missing?" { button { "Force completion" } }
                    }
                }
            }
            section.card {
                h2 { "Progress" a href=(link("/audit", &here)) { "Audit trail" } }
                dl {
                    dt { "State" } dd #state { (state(run)) }
                    dt { "Received" } dd { (bars(run)) }
                    dt { "Forwarded" } dd { (number((records.forwarded + pages.forwarded) as i64)) }
                    dt { "Duplicates" } dd { (number((records.duplicates + pages.duplicates) as i64)) }
                    @if run.progress.jobs.failed > 0 { dt { "Failed jobs" } dd { (run.progress.jobs.failed) } }
                    @if let Some(parent) = &run.parent_run { dt { "Parent" } dd { a href=(run_link("/run", parent)) { (parent) } } }
                    @for (event, at) in [("Started", Some(run.started_at)), ("Last active", Some(run.active_at)), ("Completed", run.completed_at), ("Closed", run.closed_at)] {
                        @if let Some(at) = at { dt { (event) } dd { (ago(at)) } }
                    }
                }
            }
            @if !run.subflow_runs.is_empty() { section.card { h2 { "Subflows" } (rows(&run.subflow_runs)) } }
        }
    }
}
