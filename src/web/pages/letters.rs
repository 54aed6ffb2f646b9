//! Dead letters: grouped, one by one, and what a replay or discard came to.

use anyhow::Result;
use axum::Form;
use axum::extract::{Path, State};
use axum::response::Response;
use clap::ValueEnum;
use maud::{Markup, html};
use serde::Deserialize;

use super::{ROWS, show};
use crate::message::Reason;
use crate::ops::{Edit, Fate, Letter, LetterFilter, LetterGroup, LetterRow, Ops, counted};
use crate::web::layout::{Page, ago, badge, filters, link, number, run_anchor, table};
use crate::web::{Params, Shared};

const SECTION: &str = "/dead-letters";
/// A browser's text box is no place for more.
const LARGEST_SHOWN: usize = 256 << 10;

/// A form's fields. `action` is the button that was pressed.
#[derive(Deserialize)]
pub struct Submitted {
    action: Action,
    #[serde(flatten)]
    edit: Edit,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Replay,
    ReplayEdited,
    Discard,
}

pub async fn list(State(site): Shared, Params(filter): Params<LetterFilter>) -> Response {
    let page = tokio::try_join!(site.ops.letter_groups(&filter), site.ops.letters(&filter, ROWS)).map(|(groups, letters)| {
        let reasons = Reason::value_variants().iter().map(|reason| reason.as_str()).collect();
        let fields = [("flow", "Flow", &filter.flow), ("run", "Run", &filter.run)];
        let hint = html! { "No dead letters here. A message that cannot be admitted or delivered would be kept on this page, whole." };
        let older = letters.get(ROWS as usize - 1).map(|last| narrowed(&filter, None, Some(last.id - 1)));
        Page::new(SECTION, "Dead letters", html! {
            (filters(&fields, Some(("reason", reasons, filter.reason.map(Reason::as_str)))))
            div #content data-live {
                section.card {
                    @if !groups.is_empty() { h2 { "By cause" } }
                    (table(&["#Count", "Reason", "Cause", "Latest", ""], &groups, hint, |group| group_cells(group, &filter)))
                }
                @if !letters.is_empty() {
                    section.card {
                        h2 { "Newest" }
                        (table(&["Letter", "When", "Reason", "Routing key", "Run", "Detail"], &letters, html! {}, letter_cells))
                        @if let Some(older) = older { div.actions { a.button href=(older) { "Older" } } }
                    }
                }
            }
        })
    });
    show(&site, page).await
}

fn narrowed(filter: &LetterFilter, group: Option<&LetterGroup>, through: Option<i64>) -> String {
    let (since, through) = (filter.since.map(String::from), through.map(|id| id.to_string()));
    link(
        SECTION,
        &[
            ("flow", filter.flow.as_deref()),
            ("run", filter.run.as_deref()),
            ("since", since.as_deref()),
            (
                "reason",
                group.map(|group| group.reason.as_str()).or(filter.reason.map(Reason::as_str)),
            ),
            ("cause", group.map(|group| group.cause.as_str()).or(filter.cause.as_deref())),
            ("through", through.as_deref()),
        ],
    )
}

fn group_cells(group: &LetterGroup, filter: &LetterFilter) -> Markup {
    let these = counted(group.count.unsigned_abs(), "letter");
    html! {
        td.num { strong { (number(group.count)) } }
        td { (badge(&group.reason)) }
        td { a href=(narrowed(filter, Some(group), None)) { (group.cause) } }
        td { (ago(group.last_at)) }
        td {
            // `through` keeps the action to the letters that were on the page.
            form.actions.end method="post" action=(narrowed(filter, Some(group), Some(group.last_id))) {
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
        td { (badge(&letter.reason)) }
        td { code { (letter.routing_key) } }
        td { (run_anchor(&letter.flow_id, &letter.run_id)) }
        td.muted { (letter.detail) }
    }
}

pub async fn one(State(site): Shared, Path(id): Path<i64>) -> Response {
    show(&site, site.ops.letter(id).await.map(|letter| editor(&letter, &Edit::default(), None)))
        .await
}

fn editor(letter: &Letter, edit: &Edit, refusal: Option<&str>) -> Page {
    let row = &letter.row;
    let body = edit.body.as_ref().or(letter.text()).filter(|body| body.len() <= LARGEST_SHOWN);
    Page::new(
        SECTION,
        format!("Dead letter #{}", row.id),
        html! {
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { "Refused again: " (refusal) } }
            section.card {
                dl {
                    dt { "Reason" } dd { (badge(&row.reason)) " " (row.detail) }
                    dt { "Stored" } dd { (ago(row.at)) }
                    @if row.flow_id.is_some() { dt { "Run" } dd { (run_anchor(&row.flow_id, &row.run_id)) } }
                    @if let Some(queue) = &row.queue { dt { "Replays to" } dd { code { (queue) } " only" } }
                    @for (name, value) in &letter.properties { dt { (name) } dd { code { (value) } } }
                }
            }
            form.card.editor method="post" {
                label { "Routing key" input name="routing_key" value=(edit.routing_key.as_ref().unwrap_or(&row.routing_key)); }
                @match body {
                    // A browser drops the first line break of a text box.
                    Some(body) => label { "Body" textarea name="body" rows="12" spellcheck="false" { "\n" (body) } },
                    None => p.muted {
                        "The body (" (counted(row.size.unsigned_abs().into(), "byte")) ") is binary or too large to edit here. Read it with "
                        code { "flowgate dlq export " (row.id) } "."
                    },
                }
                div.actions {
                    button.primary name="action" value="replay_edited" { "Replay with my edits" }
                    button name="action" value="replay" { "Replay as stored" }
                    button.danger name="action" value="discard" data-confirm="Discard this letter for good?" { "Discard" }
                }
            }
        },
    )
}

pub async fn change_one(
    State(site): Shared,
    Path(id): Path<i64>,
    Form(form): Form<Submitted>,
) -> Response {
    let page = async {
        let letter = site.ops.letter(id).await?;
        let fates =
            change(&site.ops, &LetterFilter { ids: vec![id], ..LetterFilter::default() }, &form)
                .await?;
        Ok(match fates.iter().find(|fate| fate.is_refused()) {
            Some(fate) => editor(&letter, &form.edit, fate.detail.as_deref()),
            None => outcome(&fates, run_anchor(&letter.row.flow_id, &letter.row.run_id)),
        })
    };
    show(&site, page.await).await
}

pub async fn change_many(
    State(site): Shared,
    Params(filter): Params<LetterFilter>,
    Form(form): Form<Submitted>,
) -> Response {
    let fates = change(&site.ops, &filter, &form).await;
    show(&site, fates.map(|fates| outcome(&fates, run_anchor(&filter.flow, &filter.run)))).await
}

async fn change(ops: &Ops, filter: &LetterFilter, form: &Submitted) -> Result<Vec<Fate>> {
    let selection = ops.select(filter, false).await?;
    match form.action {
        Action::Replay => ops.replay(&selection, &Edit::default(), false, drop).await,
        Action::ReplayEdited => ops.replay(&selection, &form.edit, false, drop).await,
        Action::Discard => ops.discard(&selection, false, drop).await,
    }
}

fn outcome(fates: &[Fate], run: Markup) -> Page {
    Page::new(
        SECTION,
        "What became of them",
        html! {
            section.card {
                (table(&["#Letters", "Outcome", "Reason", "For example"], &Fate::grouped(fates), html! { "No letters were left to change." }, |(count, fate)| html! {
                    td.num { strong { (number(*count as i64)) } }
                    td { (badge(fate.outcome)) }
                    td { (fate.reason.replace('_', " ")) }
                    td.muted { "#" (fate.id) " " (fate.detail.as_deref().unwrap_or_default()) }
                }))
                div.actions { a.button href=(SECTION) { "Back to dead letters" } span #run { (run) } }
            }
        },
    )
}
