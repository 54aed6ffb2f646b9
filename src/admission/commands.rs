//! A batch's command requests and statuses.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Decided, Input, Reading, Source};
use crate::broker::Route;
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::ledger::commands::Relatives;
use crate::message::event::{Event, Skipped};
use crate::message::{CommandRequest, CommandState, LaneName, Message};
use crate::outbox::{Entry, Output};
use crate::rules::CommandSettings;
use crate::rules::commands::{Asked, Book};

enum Step<'a> {
    Request(Asked<'a>),
    Status(&'a str, CommandState),
}

pub async fn decide<'a>(
    tx: &mut Tx,
    settings: &CommandSettings,
    inputs: &'a [Input],
) -> Result<Vec<Decided<'a>>> {
    let steps: Vec<_> = inputs
        .iter()
        .enumerate()
        .filter_map(|(index, input)| Some((index, step(input)?)))
        .collect();
    if steps.is_empty() {
        return Ok(Vec::new());
    }
    let now = tx.lock_commands().await?;
    let known = tx.related_commands(&relatives(settings, &steps)).await?;
    let mut book = Book::new(settings, known, now);
    let mut decided = Vec::with_capacity(steps.len());
    for (index, step) in steps {
        decided.push(match step {
            Step::Request(asked) => request(&mut book, index, &inputs[index], asked, now),
            Step::Status(id, state) => status(&mut book, index, id, state),
        });
    }
    tx.save_commands(&Vec::from_iter(book.changed())).await?;
    Ok(decided)
}

fn step(input: &Input) -> Option<Step<'_>> {
    match &input.reading {
        Reading::Message(Message::Request(request)) => Some(Step::Request(Asked {
            request,
            id: request.id.clone().unwrap_or_else(|| Uuid::now_v7().to_string()),
            fingerprint: request.id.is_none().then(|| input.envelope.fingerprint()),
            in_doubt: input.source == Source::InDoubt,
            approved: matches!(input.source, Source::Replayed { approved: true, .. }),
        })),
        Reading::Message(Message::Status { command_id, status }) => {
            Some(Step::Status(command_id, *status))
        }
        _ => None,
    }
}

fn request<'a>(
    book: &mut Book<'_>,
    index: usize,
    input: &'a Input,
    asked: Asked<'a>,
    now: DateTime<Utc>,
) -> Decided<'a> {
    let decision = book.request(&asked);
    let Asked { request: CommandRequest { agent_id, command_type, id: own_id, .. }, id, .. } =
        asked;
    let mut outputs = Vec::new();
    if decision.is_forward() {
        let message = input.envelope.forward(&id).with_message_id(&id);
        outputs.push(Output::Message(LaneName::COMMANDS, Entry::new(Route::Exact, None, message)));
    }
    if let Some(original) = decision.duplicate_of() {
        let skipped = Skipped {
            event_id: Uuid::now_v7(),
            agent_id: agent_id.clone(),
            command_type: command_type.clone(),
            command_id: own_id.clone(),
            duplicate_of: original.to_owned(),
            rule: decision.reason().to_owned(),
            skipped_at: now,
        };
        outputs.push(Output::Event(Event::CommandSkipped(skipped).into()));
    }
    let about = About {
        // An id that was made up for a command that did not go out names nothing.
        subject: (own_id.is_some() || decision.is_forward()).then(|| id.into()),
        agent_id: Some(agent_id.into()),
        command_type: Some(command_type.into()),
        ..About::default()
    };
    Decided { index, decision, about, outputs }
}

fn status<'a>(book: &mut Book<'_>, index: usize, id: &'a str, state: CommandState) -> Decided<'a> {
    let decision = book.status(id, state);
    let command = book.get(id);
    let about = About {
        subject: Some(id.into()),
        agent_id: command.map(|command| command.agent_id.clone().into()),
        command_type: command.map(|command| command.command_type.clone().into()),
        ..About::default()
    };
    Decided { index, decision, about, outputs: Vec::new() }
}

fn relatives<'a>(settings: &CommandSettings, steps: &[(usize, Step<'a>)]) -> Relatives<'a> {
    let mut relatives = Relatives::default();
    for (_, step) in steps {
        match step {
            Step::Request(Asked { request, fingerprint, in_doubt, .. }) => {
                let window = settings.window(&request.command_type).as_seconds();
                relatives.ids.extend(request.id.as_deref());
                relatives.windows.push((settings.signature(request), window));
                relatives.fingerprints.extend(fingerprint.filter(|_| *in_doubt));
            }
            Step::Status(id, _) => {
                relatives.ids.push(id);
                relatives.statuses += 1;
            }
        }
    }
    relatives.windows.sort_unstable_by_key(|window| window.0);
    relatives.windows.dedup_by_key(|window| window.0);
    relatives
}
