//! The one way out: a transaction leaves its messages in a lane's outbox as it commits.

mod entry;

use std::collections::BTreeMap;

pub use entry::Entry;

use crate::backend::Backend;
use crate::broker::{Outgoing, Route};
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::lanes::Ownership;
use crate::ledger::outbox::{Age, Batch};
use crate::message::event::Event;
use crate::message::{LaneName, RunName};
use crate::telemetry;

/// A lane stops admitting when it has this many messages parked, or this many bytes.
pub const MOST_PARKED: i64 = 100_000;
pub const MOST_PARKED_BYTES: i64 = 256 << 20;

pub fn is_parking_full(messages: i64, bytes: i64) -> bool {
    messages >= MOST_PARKED || bytes >= MOST_PARKED_BYTES
}

/// Something to send.
#[derive(Debug)]
pub enum Output<'a> {
    Message(LaneName, Entry<'a>),
    Event(Box<Event>),
    /// An event about a request, with that request's `correlation_id`.
    Reply(Box<Event>, Option<&'a str>),
    /// An event that has been out before, as its bytes.
    EventAgain(Box<Event>, Outgoing<'a>),
}

/// What a transaction will send if it commits.
#[derive(Default)]
pub struct Draft {
    /// By lane, and by whether they are events about runs. Those go last.
    batches: BTreeMap<LaneName, BTreeMap<bool, Batch>>,
    events: Vec<Event>,
}

impl Draft {
    pub fn of_events(events: impl IntoIterator<Item = Event>) -> Self {
        let mut draft = Self::default();
        for event in events {
            draft.add(Output::Event(event.into()));
        }
        draft
    }

    pub fn add(&mut self, output: Output<'_>) {
        match output {
            Output::Message(lane, entry) => self.push(lane, false, entry),
            Output::EventAgain(event, message) => self.push_event(&event, message),
            Output::Event(event) => self.add(Output::Reply(event, None)),
            Output::Reply(event, correlation_id) => {
                self.push_event(
                    &event,
                    Outgoing::event(&event).with_correlation_id(correlation_id),
                );
                self.events.push(*event);
            }
        }
    }

    fn push_event(&mut self, event: &Event, message: Outgoing<'_>) {
        let mut entry = Entry::new(Route::Exact, None, message);
        if let Some((run, parent)) = event.run() {
            (entry.run, entry.parent) = (Some(run.key()), parent.map(RunName::key));
        }
        match event {
            Event::CommandSkipped(_) | Event::CommandTimedOut(_) | Event::Answer(_) => {
                self.push(LaneName::COMMANDS, false, entry);
            }
            _ => self.push(LaneName::FLOWS, true, entry),
        }
    }

    fn push(&mut self, lane: LaneName, is_events: bool, entry: Entry<'_>) {
        let batch =
            self.batches.entry(lane).or_default().entry(is_events).or_insert_with(|| Batch {
                position: 0,
                is_events,
                count: 0,
                messages: Vec::new(),
                age: Age::of_seconds(0.0),
            });
        batch.count += 1;
        entry.encode(&mut batch.messages);
    }

    /// Writes the batches and commits. For an owner, it fails unless the lane is still theirs, and
    /// returns that lane's batches so that they need not be read back.
    pub async fn commit(
        mut self,
        backend: &Backend,
        mut tx: Tx,
        owner: Option<&Ownership>,
    ) -> Result<Vec<Batch>> {
        if let Some(owner) = owner {
            self.batches.entry(owner.lane.clone()).or_default();
        }
        let (mut own_batches, mut wrote_elsewhere) = (Vec::new(), false);
        for (lane, batches) in self.batches {
            let term = owner.filter(|owner| owner.lane == lane).map(|owner| owner.term);
            let mut batches: Vec<_> = batches.into_values().collect();
            tx.append(&lane, term, &mut batches).await?;
            match term {
                Some(_) => own_batches = batches,
                None => wrote_elsewhere = true,
            }
        }
        tx.commit().await?;
        if wrote_elsewhere {
            backend.outbox_written.notify_one();
        }
        for event in &self.events {
            telemetry::event_published(event, &backend.config.commands);
        }
        Ok(own_batches)
    }
}
