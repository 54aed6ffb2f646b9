//! Judges one batch inside one transaction.
//!
//! 1. [`screen`]: Redis says which records are settled duplicates.
//! 2. Claim slots and memory, and judge commands.
//! 3. Publish what passes to a holding queue, while writing audit rows and dead letters.
//! 4. Count, last because run rows are contended, and publish the event of a run that completes.
//! 5. The caller commits, writes the [`Marks`] and acknowledges.

mod commands;
mod flows;
mod record;

use std::time::SystemTime;

use uuid::Uuid;

use self::commands::Commands;
use self::flows::Claims;
use self::record::Record;
use super::input::{Input, Reading, Source};
use super::{Handoff, Turn};
use crate::broker::{Hold, Outgoing, Path};
use crate::cache::Cache;
use crate::config::Config;
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::cleanups::Trigger;
use crate::message::event::Event;
use crate::message::{Kind, Message, Queue};
use crate::rules::claims::fold_repeats;
use crate::rules::{Outcome, Pass};
use crate::telemetry;

/// What a batch came to, if its transaction commits.
pub struct Judged {
    /// One for each input.
    pub outcomes: Vec<Outcome>,
    pub events: Vec<Event>,
    marks: Marks,
    has_nameless: bool,
}

/// What Redis should be told after a commit.
#[derive(Default)]
pub struct Marks {
    /// Digests, each with its run's token.
    settled: Vec<(Uuid, Uuid)>,
    /// Digests that hold no slot, so no cleanup would find their keys.
    refused: Vec<Uuid>,
}

/// Passes the batch's records, pages and job reports through Redis.
pub async fn screen(cache: &Cache, inputs: &mut [Input]) {
    let distinct =
        fold_repeats(inputs.iter().enumerate().filter_map(|(at, input)| Some((at, input.flow()?))));
    let digests: Vec<_> =
        distinct.iter().filter_map(|&at| Some(inputs[at].flow()?.item.digest)).collect();
    for (at, mark) in distinct.into_iter().zip(cache.screen(&digests).await) {
        inputs[at].mark = mark;
    }
}

pub async fn judge(
    config: &Config,
    handoff: &mut Handoff<'_>,
    inputs: &[Input],
    turn: &Turn,
) -> Result<Judged> {
    let Handoff { tx, exit, now } = handoff;
    let mut outcomes: Vec<_> = inputs.iter().map(known_outcome).collect();
    let commands = Commands::judge(tx, &config.commands, inputs, &mut outcomes).await?;
    let claims = Claims::make(tx, &config.flows, *now, inputs, &mut outcomes).await?;
    request_cleanups(tx, inputs, &mut outcomes).await?;
    // The next batch cannot see a new parent link yet, and might have to start over because of
    // it. In direct delivery that would repeat its records.
    if !(config.is_direct() && claims.links_runs()) {
        turn.claimed();
    }

    let record = Record::new(inputs, &outcomes, &commands);
    let entries = record.entries();
    let publish = async {
        for (path, messages) in outgoing(config, inputs, &outcomes, &commands) {
            exit.send(path, messages).await?;
        }
        Ok(())
    };
    let write = async {
        tx.store_letters(record.letters()).await?;
        tx.audit(&entries).await
    };
    // Neither is abandoned half-way for the other's failure: that would leave confirms unread.
    let (published, first_row): (Result<()>, _) = tokio::join!(publish, write);
    let first_row = published.and(first_row)?;

    turn.to_count().await?;
    let (mut events, marks) = claims.count(tx, *now, first_row).await?;
    exit.announce(&events).await?;
    tx.tally(&entries).await?;
    for input in inputs {
        if let Reading::Tick(tick) = input.reading {
            tx.admit_tick(tick).await?;
        }
    }
    events.extend(commands.events().cloned());
    let has_nameless =
        commands.has_nameless() || outcomes.iter().any(|o| matches!(o, Outcome::DeadLetter(_)));
    Ok(Judged { outcomes, events, marks, has_nameless })
}

/// The outcome of an input that needs no judging. For a message it is a placeholder.
fn known_outcome(input: &Input) -> Outcome {
    match &input.reading {
        Reading::Letter { refusal, .. } => Outcome::DeadLetter(refusal.clone()),
        Reading::Admitted { .. } => Outcome::Forwarded(Pass::Replayed),
        Reading::Message(_) | Reading::Tick(_) | Reading::LetGo => Outcome::Applied,
    }
}

async fn request_cleanups(tx: &mut Tx, inputs: &[Input], outcomes: &mut [Outcome]) -> Result<()> {
    let mut requests = Vec::new();
    for (input, outcome) in inputs.iter().zip(outcomes) {
        if let Reading::Message(Message::Finished(request)) = &input.reading {
            requests.push((request, input.source == Source::Redelivered, outcome));
        }
    }
    requests.sort_by_key(|&(request, ..)| (&request.flow_id, &request.run_id));
    for (request, redelivered, outcome) in requests {
        if tx.request_cleanup(request, Trigger::Finished { redelivered }).await?.is_none() {
            *outcome = Outcome::Ignored("already_finished");
        }
    }
    Ok(())
}

/// What goes out, by path, each in the order that it came.
fn outgoing<'a>(
    config: &Config,
    inputs: &'a [Input],
    outcomes: &[Outcome],
    commands: &Commands<'_>,
) -> [(Path, Vec<Outgoing<'a>>); 4] {
    let [mut direct, mut flows, mut express, mut returns] = std::array::from_fn(|_| Vec::new());
    for (at, (Input { envelope, reading, source, .. }, outcome)) in
        inputs.iter().zip(outcomes).enumerate()
    {
        express.extend(commands.skipped(at).map(Outgoing::event));
        if !matches!(outcome, Outcome::Forwarded(_)) {
            continue;
        }
        match (reading, commands.id(at)) {
            (Reading::Message(Message::Flow(message)), _) => {
                let mut id = Uuid::encode_buffer();
                let id = message.public_id().hyphenated().encode_lower(&mut id);
                match config.is_direct() && !matches!(source, Source::Replayed { .. }) {
                    true => direct.push(envelope.forward(id, Path::Direct)),
                    false => flows.push(envelope.forward(id, Path::Held(Hold::Flows))),
                }
            }
            (_, Some(id)) => {
                express.push(envelope.forward(id, Path::Held(Hold::Commands)).with_message_id(id))
            }
            (Reading::Admitted { queue: Some(queue) }, _) => {
                returns.push(envelope.resend(Hold::Returns, Some(queue)))
            }
            _ if Kind::of(&envelope.routing_key) == Some(Kind::Request) => {
                express.push(envelope.resend(Hold::Commands, None))
            }
            _ => flows.push(envelope.resend(Hold::Flows, None)),
        }
    }
    let held = Path::Held;
    [
        (Path::Direct, direct),
        (held(Hold::Flows), flows),
        (held(Hold::Commands), express),
        (held(Hold::Returns), returns),
    ]
}

impl Judged {
    /// Whether the batch has a dead letter or a command with no id.
    pub fn needs_fence(&self) -> bool {
        self.has_nameless
    }

    /// Reports a batch that has committed.
    pub fn committed(
        self,
        config: &Config,
        queue: Queue,
        inputs: &[Input],
        started: SystemTime,
    ) -> Marks {
        let messages =
            inputs.iter().zip(&self.outcomes).filter(|(input, _)| record::is_audited(input));
        let messages = messages.map(|(input, outcome)| telemetry::Admitted {
            kind: record::kind(input),
            outcome,
            traceparent: input.envelope.header("traceparent"),
        });
        telemetry::batch_admitted(queue, messages, started);
        for event in &self.events {
            telemetry::event_published(event);
            if let Event::CommandSkipped(skipped) = event {
                telemetry::command_skipped(config.commands.skip_log_level, skipped);
            }
        }
        self.marks
    }
}

impl Marks {
    pub fn extend(&mut self, more: Self) {
        self.settled.extend(more.settled);
        self.refused.extend(more.refused);
    }

    pub async fn write(self, cache: &Cache) {
        cache.settle(&self.settled).await;
        if !self.refused.is_empty() {
            // If Redis is away, the keys expire by themselves.
            let _ = cache.forget(&[self.refused], false).await;
        }
    }
}
