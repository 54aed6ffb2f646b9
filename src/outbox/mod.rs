//! The one way out: a transaction leaves its messages in a lane's outbox as it commits.
//!
//! An event follows its run's messages. If those all went through one lane, it goes behind them in
//! that lane's outbox. Otherwise it waits until each of those lanes has sent them.

mod entry;

use std::collections::BTreeMap;

pub use entry::Entry;

use crate::backend::Backend;
use crate::broker::{Outgoing, Route};
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::lanes::Ownership;
use crate::ledger::outbox::{Batch, NewBatches};
use crate::ledger::waiting_events::WaitingEvent;
use crate::message::event::Event;
use crate::message::{LaneName, RunName};
use crate::rules::RunEvent;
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
    Message(&'a LaneName, Entry<'a>),
    /// An event about a run whose lanes are known.
    RunEvent(Box<RunEvent>),
    /// Any other event. One about a request has that request's `correlation_id`.
    Event(Box<Event>, Option<&'a str>),
    /// An event that has been out before, as its bytes.
    EventAgain(Box<Event>, Outgoing<'a>),
}

impl Output<'_> {
    /// The `x-flowgate-id` of a message that came in, as opposed to an event that flowgate makes now.
    pub fn forwarded_as(&self) -> Option<&str> {
        match self {
            Self::Message(_, Entry { message, .. }) | Self::EventAgain(_, message) => {
                message.public_id()
            }
            Self::RunEvent(_) | Self::Event(..) => None,
        }
    }
}

impl From<RunEvent> for Output<'_> {
    fn from(event: RunEvent) -> Self {
        Self::RunEvent(event.into())
    }
}

impl From<Event> for Output<'_> {
    fn from(event: Event) -> Self {
        Self::Event(event.into(), None)
    }
}

/// What a transaction will send if it commits.
#[derive(Default)]
pub struct Draft {
    batches: BTreeMap<LaneName, NewBatches>,
    /// One that names no lane follows every flows lane.
    run_events: Vec<WaitingEvent>,
    new_events: Vec<Event>,
}

impl Draft {
    pub fn of<'a>(outputs: impl IntoIterator<Item: Into<Output<'a>>>) -> Self {
        let mut draft = Self::default();
        for output in outputs {
            draft.add(output.into());
        }
        draft
    }

    pub fn add(&mut self, output: Output<'_>) {
        match output {
            Output::Message(lane, entry) => entry.encode(self.next_entry(lane, false)),
            Output::EventAgain(event, message) => self.add_event(&event, message, Vec::new()),
            Output::RunEvent(run_event) => {
                let RunEvent { event, lanes } = *run_event;
                self.add_event(&event, Outgoing::event(&event), lanes);
                self.new_events.push(event);
            }
            Output::Event(event, correlation_id) => {
                let message = Outgoing::event(&event).with_correlation_id(correlation_id);
                self.add_event(&event, message, Vec::new());
                self.new_events.push(*event);
            }
        }
    }

    fn add_event(&mut self, event: &Event, message: Outgoing<'_>, lanes: Vec<LaneName>) {
        let mut entry = Entry::new(Route::Exact, None, message);
        if matches!(event, Event::CommandSkipped(_) | Event::CommandTimedOut(_) | Event::Answer(_))
        {
            return entry.encode(self.next_entry(&LaneName::COMMANDS, false));
        }
        if let Some((run, parent)) = event.run() {
            (entry.run, entry.parent) = (Some(run.key()), parent.map(RunName::key));
        }
        let mut event =
            WaitingEvent { run: entry.run, parent: entry.parent, lanes, message: Vec::new() };
        entry.encode(&mut event.message);
        self.run_events.push(event);
    }

    fn next_entry(&mut self, lane: &LaneName, is_events: bool) -> &mut Vec<u8> {
        self.batches.entry(lane.clone()).or_default().next_entry(is_events)
    }

    /// Puts each event that follows one lane into that lane's batch, and returns the others.
    async fn place_run_events(&mut self, tx: &mut Tx) -> Result<Vec<WaitingEvent>> {
        let mut all_lanes = Vec::new();
        if self.run_events.iter().any(|event| event.lanes.is_empty()) {
            all_lanes = tx.lanes().for_flows().await?;
        }
        let mut waiting = Vec::new();
        for mut event in std::mem::take(&mut self.run_events) {
            if event.lanes.is_empty() {
                event.lanes.clone_from(&all_lanes);
            }
            match &event.lanes[..] {
                [only] => self.next_entry(only, true).extend(event.message),
                _ => waiting.push(event),
            }
        }
        Ok(waiting)
    }

    /// Writes the batches and commits. For an owner, it fails unless the lane is still theirs, and
    /// returns that lane's batches so that they need not be read back.
    pub async fn commit(
        mut self,
        backend: &Backend,
        mut tx: Tx,
        owner: Option<&Ownership>,
    ) -> Result<Vec<Batch>> {
        let waiting = self.place_run_events(&mut tx).await?;
        if let Some(owner) = owner {
            self.batches.entry(owner.lane.clone()).or_default();
        }
        let (mut own_batches, mut wrote_elsewhere) = (Vec::new(), false);
        for (lane, batches) in self.batches {
            let term = owner.filter(|owner| owner.lane == lane).map(|owner| owner.term);
            let batches = tx.outbox().append(&lane, term, batches).await?;
            match term {
                Some(_) => own_batches = batches,
                None => wrote_elsewhere = true,
            }
        }
        if !waiting.is_empty() {
            tx.waiting_events().add(&waiting).await?;
        }
        tx.commit().await?;
        if wrote_elsewhere || !waiting.is_empty() {
            backend.outbox_written.notify_one();
        }
        for event in &self.new_events {
            telemetry::event_published(event, &backend.config.commands);
        }
        Ok(own_batches)
    }
}

/// Moves waiting events whose turn has come into the outbox. False if there were none.
pub async fn release_waiting_events(backend: &Backend) -> Result<bool> {
    let (mut tx, mut draft) = (backend.ledger.write().await?, Draft::default());
    let events = tx.waiting_events().take_cleared().await?;
    for event in &events {
        draft.next_entry(&LaneName::FLOWS, true).extend(event);
    }
    draft.commit(backend, tx, None).await?;
    Ok(!events.is_empty())
}
