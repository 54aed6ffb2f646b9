//! A batch's command requests and statuses.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::commands::Relatives;
use crate::message::Message;
use crate::message::event::{Event, Skipped};
use crate::rules::commands::{Asked, Book, Command};
use crate::rules::{CommandSettings, Outcome};
use crate::worker::input::{Input, Reading, Source};

/// What judging left behind, by position in the batch.
#[derive(Default)]
pub struct Commands<'a> {
    asked: HashMap<usize, Asked<'a>>,
    skipped: BTreeMap<usize, Event>,
    book: Option<Book<'a>>,
}

impl<'a> Commands<'a> {
    pub async fn judge(
        tx: &mut Tx,
        settings: &'a CommandSettings,
        inputs: &'a [Input],
        outcomes: &mut [Outcome],
    ) -> Result<Self> {
        let asked: HashMap<_, _> =
            inputs.iter().enumerate().filter_map(|(at, input)| Some((at, ask(input)?))).collect();
        let relatives = relatives(settings, inputs, &asked);
        if asked.is_empty() && relatives.statuses == 0 {
            return Ok(Self::default());
        }
        let now = tx.lock_commands().await?;
        let mut book = Book::new(settings, tx.related_commands(&relatives).await?, now);
        let redelivered = asked
            .values()
            .filter(|asked| asked.redelivered)
            .filter_map(|asked| asked.request.id.as_deref());
        book.skipped_before = tx.skipped_before(&Vec::from_iter(redelivered)).await?;
        let mut skipped = BTreeMap::new();
        for (at, (input, outcome)) in inputs.iter().zip(outcomes).enumerate() {
            if let Reading::Message(Message::Status { command_id, status }) = &input.reading {
                *outcome = book.status(command_id, *status);
            }
            let Some(asked) = asked.get(&at) else { continue };
            *outcome = book.request(asked);
            if let Some(original) = outcome.duplicate_of() {
                let event = Skipped {
                    event_id: Uuid::now_v7(),
                    agent_id: asked.request.agent_id.clone(),
                    command_type: asked.request.command_type.clone(),
                    command_id: asked.request.id.clone(),
                    duplicate_of: original.to_owned(),
                    rule: outcome.reason().to_owned(),
                    skipped_at: now,
                };
                skipped.insert(at, Event::CommandSkipped(event));
            }
        }
        tx.save_commands(&Vec::from_iter(book.changed())).await?;
        Ok(Self { asked, skipped, book: Some(book) })
    }

    /// The id that the request at this position has, or was given.
    pub fn id(&self, at: usize) -> Option<&str> {
        self.asked.get(&at).map(|asked| asked.id.as_str())
    }

    pub fn skipped(&self, at: usize) -> Option<&Event> {
        self.skipped.get(&at)
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.skipped.values()
    }

    pub fn get(&self, id: &str) -> Option<&Command> {
        self.book.as_ref()?.get(id)
    }

    pub fn has_nameless(&self) -> bool {
        self.asked.values().any(|asked| asked.request.id.is_none())
    }
}

fn ask(input: &Input) -> Option<Asked<'_>> {
    let Reading::Message(Message::Request(request)) = &input.reading else { return None };
    Some(Asked {
        request,
        id: request.id.clone().unwrap_or_else(|| Uuid::now_v7().to_string()),
        fingerprint: request.id.is_none().then(|| input.envelope.fingerprint()),
        redelivered: input.source == Source::Redelivered,
        approved: matches!(input.source, Source::Replayed { approved: true, .. }),
    })
}

fn relatives<'a>(
    settings: &CommandSettings,
    inputs: &'a [Input],
    asked: &'a HashMap<usize, Asked<'a>>,
) -> Relatives<'a> {
    let mut relatives = Relatives::default();
    for Asked { request, fingerprint, redelivered, .. } in asked.values() {
        relatives.ids.extend(request.id.as_deref());
        relatives.windows.push((
            settings.signature(request),
            settings.window(&request.command_type).as_seconds(),
        ));
        relatives.fingerprints.extend(fingerprint.filter(|_| *redelivered));
    }
    relatives.windows.sort_unstable_by_key(|window| window.0);
    relatives.windows.dedup_by_key(|window| window.0);
    for input in inputs {
        if let Reading::Message(Message::Status { command_id, .. }) = &input.reading {
            relatives.ids.push(command_id);
            relatives.statuses += 1;
        }
    }
    relatives
}
