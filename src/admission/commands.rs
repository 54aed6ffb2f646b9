//! A batch's command requests and statuses, and its dead letters and replays of forwarded commands.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::others::{COMMANDS, resend};
use super::{Decided, Input, Reading, Source};
use crate::broker::Route;
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::ledger::commands::Relatives;
use crate::message::event::{Answer, AnswerOutcome, Event, Skipped};
use crate::message::{CommandRequest, CommandState, Identifiable, Kind, Message, Reason, Refusal};
use crate::outbox::{Entry, Output};
use crate::rules::commands::{Asked, Book};
use crate::rules::{CommandSettings, Decision};

enum Step<'a> {
    Request(Asked<'a>),
    Status(&'a str, CommandState),
    Undelivered(&'a str, &'a Refusal),
    /// For all consumers, or for one queue.
    Replay(&'a str, Option<&'a str>),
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
    let now = tx.commands().lock().await?;
    let known = tx.commands().related(&relatives(settings, &steps)).await?;
    let mut book = Book::new(settings, known, now);
    let mut decided = Vec::with_capacity(steps.len());
    for (index, step) in steps {
        let (envelope, mut outputs) = (&inputs[index].envelope, Vec::new());
        let (id, decision) = match step {
            Step::Request(asked) => {
                decided.push(request(&mut book, index, &inputs[index], asked, now));
                continue;
            }
            Step::Status(id, state) => (id, book.status(id, state)),
            Step::Undelivered(id, refusal) => {
                book.not_delivered(id);
                (id, Decision::DeadLetter(refusal.clone()))
            }
            Step::Replay(id, queue) => {
                let decision = book.replay(id, envelope.expiration(), queue.is_some());
                if decision.is_forward() {
                    outputs.push(resend(&inputs[index], queue, None));
                }
                (id, decision)
            }
        };
        decided.push(Decided { index, decision, about: about_known(&book, id), outputs });
    }
    tx.commands().save(&book).await?;
    Ok(decided)
}

/// Whether this stage decides an input.
pub fn takes(input: &Input) -> bool {
    step(input).is_some()
}

fn step(input: &Input) -> Option<Step<'_>> {
    let envelope = &input.envelope;
    let forwarded_id = || envelope.public_id().filter(|_| input.kind() == Some(Kind::Request));
    match &input.reading {
        Reading::Message(Message::Request(request)) => Some(Step::Request(Asked {
            request,
            id: request.id.clone().unwrap_or_else(|| Uuid::now_v7().to_string()),
            fingerprint: (request.id.is_none() && input.source == Source::InDoubt)
                .then(|| envelope.fingerprint()),
            expiration: envelope.expiration(),
            approved: matches!(input.source, Source::Replayed { approved: true, .. }),
        })),
        Reading::Message(Message::Status { command_id, status, .. }) => {
            Some(Step::Status(command_id, *status))
        }
        Reading::Letter { refusal, admitted: true, queue } => {
            let never_arrived = match queue {
                None => {
                    matches!(refusal.reason, Reason::Unroutable | Reason::Expired | Reason::Dropped)
                }
                Some(_) => envelope.last_death().is_some_and(|death| death.reason == "expired"),
            };
            Some(Step::Undelivered(forwarded_id().filter(|_| never_arrived)?, refusal))
        }
        Reading::Admitted { queue } => Some(Step::Replay(forwarded_id()?, queue.as_deref())),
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
    let CommandRequest { agent_id, command_type, answer_to, .. } = asked.request;
    // An id that was made up for a command that did not go out names nothing.
    let id = (asked.request.id.is_some() || decision.is_forward()).then_some(asked.id);
    let reply = |event: Event| Output::Event(event.into(), input.envelope.correlation_id());

    let mut outputs = Vec::new();
    if let Some(id) = id.as_ref().filter(|_| decision.is_forward()) {
        let message = input.envelope.forward(id).with_message_id(id);
        outputs.push(Output::Message(&COMMANDS, Entry::new(Route::Exact, None, message)));
    }
    if let Some(original) = decision.duplicate_of() {
        outputs.push(reply(Event::CommandSkipped(Skipped {
            event_id: Uuid::now_v7(),
            agent_id: agent_id.clone(),
            command_type: command_type.clone(),
            command_id: id.clone(),
            duplicate_of: original.to_owned(),
            rule: decision.reason().to_owned(),
            skipped_at: now,
        })));
    }
    if let Some(token) = answer_to.as_ref().filter(|_| !outputs.is_empty()) {
        outputs.push(reply(Event::Answer(Answer {
            event_id: Uuid::now_v7(),
            token: token.clone(),
            outcome: if decision.is_forward() {
                AnswerOutcome::Accepted
            } else {
                AnswerOutcome::Skipped
            },
            command_id: id.clone(),
            duplicate_of: decision.duplicate_of().map(String::from),
        })));
    }
    let about = About {
        subject: id.map(Into::into),
        agent_id: Some(agent_id.into()),
        command_type: Some(command_type.into()),
        ..About::default()
    };
    Decided { index, decision, about, outputs }
}

fn about_known<'a>(book: &Book<'_>, id: &'a str) -> About<'a> {
    book.get(id).map_or_else(|| About { subject: Some(id.into()), ..About::default() }, About::from)
}

fn relatives<'a>(settings: &CommandSettings, steps: &[(usize, Step<'a>)]) -> Relatives<'a> {
    let mut relatives = Relatives::default();
    for (_, step) in steps {
        match step {
            Step::Request(Asked { request, fingerprint, .. }) => {
                let window = settings.window(&request.command_type).as_seconds();
                relatives.ids.extend(request.id.as_deref());
                relatives.windows.push((settings.signature(request), window));
                relatives.fingerprints.extend(*fingerprint);
            }
            Step::Status(id, _) | Step::Undelivered(id, _) | Step::Replay(id, _) => {
                relatives.ids.push(id);
                relatives.endings += 1;
            }
        }
    }
    relatives.windows.sort_unstable_by_key(|window| window.0);
    relatives.windows.dedup_by_key(|window| window.0);
    relatives
}
