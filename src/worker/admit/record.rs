//! What a batch leaves for operators: audit rows and dead letters.

use std::collections::HashMap;

use super::commands::Commands;
use crate::ledger::audit::Entry;
use crate::ledger::letters::NewLetter;
use crate::message::{Kind, Message, Origin, Reason, RunName, digest};
use crate::rules::Outcome;
use crate::worker::input::{Input, Reading, Source};

pub struct Record<'a> {
    inputs: &'a [Input],
    outcomes: &'a [Outcome],
    commands: &'a Commands<'a>,
    /// By position, for the inputs that are refused or were not parsed.
    origins: HashMap<usize, Origin>,
}

pub fn is_audited(input: &Input) -> bool {
    !matches!(input.reading, Reading::Tick(_) | Reading::LetGo)
}

pub fn kind(input: &Input) -> &'static str {
    let kind =
        input.flow().map(|message| message.kind).or_else(|| Kind::of(&input.envelope.routing_key));
    kind.map_or("other", Kind::as_str)
}

impl<'a> Record<'a> {
    pub fn new(inputs: &'a [Input], outcomes: &'a [Outcome], commands: &'a Commands<'a>) -> Self {
        let origins =
            inputs.iter().zip(outcomes).enumerate().filter_map(|(at, (input, outcome))| {
                let is_needed = matches!(outcome, Outcome::DeadLetter(_))
                    || matches!(input.reading, Reading::Admitted { .. });
                is_needed.then(|| (at, Origin::of(&input.envelope.body)))
            });
        Self { inputs, outcomes, commands, origins: origins.collect() }
    }

    fn judged(&self) -> impl Iterator<Item = (usize, (&'a Input, &'a Outcome))> {
        self.inputs.iter().zip(self.outcomes).enumerate()
    }

    pub fn entries(&self) -> Vec<Entry<'_>> {
        let audited = self.judged().filter(|(_, (input, _))| is_audited(input));
        let entry = |(at, (input, outcome)): (usize, (&'a Input, &'a Outcome))| Entry {
            kind: kind(input),
            outcome: outcome.as_str(),
            reason: outcome.reason(),
            detail: detail(input, outcome),
            ..self.subject(at, input, outcome)
        };
        audited.map(entry).collect()
    }

    /// The part of an audit row that says which message it is about.
    fn subject(&self, at: usize, input: &'a Input, outcome: &Outcome) -> Entry<'_> {
        match (&input.reading, self.origins.get(&at)) {
            (Reading::Message(Message::Flow(message)), _) => Entry {
                subject: Some(&message.item.subject),
                item: Some(message.public_id()),
                run: Some(message.run),
                flow_id: Some(&message.name.flow_id),
                run_id: Some(&message.name.run_id),
                ..Entry::default()
            },
            (Reading::Message(Message::Finished(request)), _) => Entry {
                run: request
                    .run_id
                    .as_ref()
                    .map(|run_id| RunName::new(&request.flow_id, run_id).key()),
                flow_id: Some(&request.flow_id),
                run_id: request.run_id.as_deref(),
                ..Entry::default()
            },
            (Reading::Message(Message::Request(request)), _) => Entry {
                // An id that was made up for a command that did not go out names nothing.
                subject: self
                    .commands
                    .id(at)
                    .filter(|_| request.id.is_some() || matches!(outcome, Outcome::Forwarded(_))),
                agent_id: Some(&request.agent_id),
                command_type: Some(&request.command_type),
                ..Entry::default()
            },
            (Reading::Message(Message::Status { command_id, .. }), _) => Entry {
                subject: Some(command_id),
                agent_id: self.commands.get(command_id).map(|command| command.agent_id.as_str()),
                command_type: self
                    .commands
                    .get(command_id)
                    .map(|command| command.command_type.as_str()),
                ..Entry::default()
            },
            (_, Some(Origin { run, subject, agent_id })) => Entry {
                subject: subject.as_deref(),
                agent_id: agent_id.as_deref(),
                ..run.as_ref().map(Entry::in_run).unwrap_or_default()
            },
            (_, None) => Entry::default(),
        }
    }

    /// A replay that is refused again keeps the letter that it has.
    pub fn letters(&self) -> Vec<NewLetter<'_>> {
        let letter = |(at, (input, outcome)): (usize, (&'a Input, &'a Outcome))| {
            let (Outcome::DeadLetter(refusal), Source::Delivered | Source::Redelivered) =
                (outcome, input.source)
            else {
                return None;
            };
            let (admitted, queue) = match &input.reading {
                Reading::Letter { admitted, queue, .. } => (*admitted, queue.as_deref()),
                _ => (false, None),
            };
            let envelope = &input.envelope;
            // The broker or direct delivery may repeat an unroutable message, under the same id.
            // Its fingerprint is unique among the letters.
            let id = envelope.public_id().filter(|_| refusal.reason == Reason::Unroutable);
            Some(NewLetter {
                refusal,
                origin: self.origins[&at].run.as_ref(),
                routing_key: &envelope.routing_key,
                admitted,
                queue,
                fingerprint: id.map_or_else(
                    || envelope.fingerprint(),
                    |id| digest(&[id.as_bytes(), &envelope.body]),
                ),
                is_repeat: input.source == Source::Redelivered,
                properties: envelope.pack(),
                body: &envelope.body,
            })
        };
        self.judged().filter_map(letter).collect()
    }
}

fn detail(input: &Input, outcome: &Outcome) -> Option<String> {
    match (outcome, &input.reading, input.source) {
        (Outcome::DeadLetter(refusal), ..) => Some(refusal.to_string()),
        _ if outcome.duplicate_of().is_some() => outcome.duplicate_of().map(String::from),
        (_, _, Source::Replayed { letter, .. }) => Some(format!("replay of dead letter {letter}")),
        (_, Reading::Message(Message::Status { status, .. }), _) => {
            Some(status.as_str().to_owned())
        }
        (_, Reading::Message(Message::Flow(message)), _) if message.item.failed => {
            Some("failed".to_owned())
        }
        (_, Reading::Message(Message::Flow(message)), _) if message.kind == Kind::Expect => {
            serde_json::to_string(&message.expected).ok()
        }
        (Outcome::Duplicate(_), _, Source::Redelivered) => Some("redelivered".to_owned()),
        _ => None,
    }
}
