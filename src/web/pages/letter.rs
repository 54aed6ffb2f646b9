//! One dead letter, with a form to mend, replay or discard it.

use axum::Form;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use serde::Deserialize;

use super::letters::SECTION;
use super::{changes, show};
use crate::ledger::changes::{Action, WhichChange};
use crate::ops::{Edit, Error, Letter, LetterFilter, Outcome, Replay, Result, counted};
use crate::web::layout::{Page, ago, badge, run_anchor};
use crate::web::{Shared, Site};

/// A browser's text box is no place for more.
const LARGEST_SHOWN: usize = 256 << 10;

#[derive(Deserialize)]
pub struct Submitted {
    action: Button,
    #[serde(flatten)]
    edit: Edit,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Button {
    Replay,
    ReplayEdited,
    Discard,
}

/// Once the letter has been changed here, its page shows what became of it. That is where Back leads.
async fn page_of(site: &Site, id: i64) -> Result<Page> {
    match site.ops.letter(id).await {
        Err(Error::NotFound(why)) => {
            let changes = site.ops.changes(WhichChange::OfLetter(id)).await?;
            changes.first().map(changes::page).ok_or(Error::NotFound(why))
        }
        letter => Ok(editor(&letter?, &Edit::default(), None)),
    }
}

pub async fn one(State(site): Shared, Path(id): Path<i64>) -> Response {
    show(&site, page_of(&site, id).await).await
}

fn editor(letter: &Letter, edit: &Edit, refusal: Option<&str>) -> Page {
    let row = &letter.row;
    let body = edit.body.as_ref().or(letter.text()).filter(|body| body.len() <= LARGEST_SHOWN);
    let content = html! {
        @if let Some(refusal) = refusal { p.notice.bad role="alert" { "Refused again: " (refusal) } }
        section.card {
            dl {
                dt { "Reason" } dd { (badge(row.reason.as_str())) " " (row.detail) }
                dt { "Stored" } dd { (ago(row.at)) }
                @if row.flow_id.is_some() { dt { "Run" } dd { (run_anchor(&row.flow_id, &row.run_id)) } }
                @if let Some(lane) = &row.lane { dt { "Lane" } dd { (lane) } }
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
    };
    Page::still(SECTION, format!("Dead letter #{}", row.id), content)
}

/// What the operator has changed. A browser sends every field, and every line break as CRLF.
fn changed_parts(letter: &Letter, form: Edit) -> Edit {
    let stored = letter.text().map_or("", String::as_str);
    let as_browser_has_it =
        |text: &str| text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "\u{fffd}");
    let body = form.body.filter(|body| as_browser_has_it(body) != as_browser_has_it(stored));
    Edit {
        body: body
            .map(|body| if stored.contains("\r\n") { body } else { body.replace("\r\n", "\n") }),
        routing_key: form.routing_key.filter(|key| *key != letter.row.routing_key),
    }
}

pub async fn change(
    State(site): Shared,
    Path(id): Path<i64>,
    Form(form): Form<Submitted>,
) -> Response {
    let change = async {
        let letter = match site.ops.letter(id).await {
            Err(Error::NotFound(_)) => {
                return Ok(Redirect::to(&format!("{SECTION}/{id}")).into_response());
            }
            letter => letter?,
        };
        let (action, edit) = match form.action {
            Button::Replay => (Action::Replay, Edit::default()),
            Button::ReplayEdited => (Action::Replay, changed_parts(&letter, form.edit.clone())),
            Button::Discard => (Action::Discard, Edit::default()),
        };
        let (flow, run) = (letter.row.flow_id.clone(), letter.row.run_id.clone());
        let filter = LetterFilter { ids: vec![id], flow, run, ..LetterFilter::default() };
        let selection = site.ops.select(&filter, false).await?;
        let started = site
            .ops
            .start_change(action, &filter, selection, Replay { edit, ..Replay::default() })
            .await?;
        let fates = started.fates.await.map_err(Error::failed)??;
        Ok(
            match fates
                .iter()
                .find(|fate| fate.outcome == Outcome::DeadLetter && fate.came_back_as.is_none())
            {
                Some(fate) => {
                    show(&site, Ok(editor(&letter, &form.edit, fate.detail.as_deref()))).await
                }
                None => Redirect::to(&format!("/changes/{}", started.id)).into_response(),
            },
        )
    };
    match change.await {
        Ok(response) => response,
        Err(error) => show(&site, Err(error)).await,
    }
}
