//! A message, read and ready to be judged.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::dead;
use crate::broker::{Delivery, Destination, Envelope, Names, Route};
use crate::cache::Mark;
use crate::config::{self, Config};
use crate::ledger::audit::About;
use crate::message::{
    self, FlowMessage, Identifiable, Kind, Lane, LaneName, Message, MessageId, Origin, PlainId,
    Queue, Reason, Received, Refusal, RunKey, RunName, SlotKey,
};
use crate::outbox::{Entry, Output};

/// One message of a batch.
pub struct Input {
    pub envelope: Envelope,
    pub reading: Reading,
    pub source: Source,
    /// The lane that it belongs to. For what comes through `NS.dead`, that is where it was before.
    pub lane: Lane,
    /// For what is not judged, as much as can be read of whose it is.
    pub(super) origin: Option<Box<Origin>>,
    /// What Redis knows of its slot.
    pub(super) mark: Option<Mark>,
}

/// How a message came to be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It has not been admitted before.
    New,
    /// It is redelivered, and nothing records whether it was admitted before.
    InDoubt,
    /// From the dead letter with this id. An approved command skips the window.
    Replayed { letter: i64, approved: bool },
}

/// What a message turned out to be.
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Reading {
    Message(Message),
    /// It becomes a dead letter without being judged.
    Letter {
        refusal: Refusal,
        /// It has passed the filter, so a replay forwards it as it is.
        admitted: bool,
        /// The only queue that a replay goes to.
        queue: Option<String>,
    },
    /// A replay of something that has passed the filter before, for all consumers or one queue.
    Admitted {
        queue: Option<String>,
    },
    /// It has come through the input of the lane with this name.
    Tick(LaneName, DateTime<Utc>),
    /// One of flowgate's own messages that nobody needs, such as an event with no listener.
    Unwanted,
}

impl From<Refusal> for Reading {
    fn from(refusal: Refusal) -> Self {
        Self::Letter { refusal, admitted: false, queue: None }
    }
}

impl Input {
    pub fn new(
        envelope: Envelope,
        reading: Reading,
        source: Source,
        lane: Lane,
        config: &Config,
    ) -> Self {
        let is_unjudged = matches!(reading, Reading::Letter { .. } | Reading::Admitted { .. });
        let origin = is_unjudged.then(|| origin(&envelope, &lane, config).into());
        Self { envelope, reading, source, lane, origin, mark: None }
    }

    pub fn delivered(
        delivery: Delivery,
        source: Source,
        (lane, queue): (&Lane, &Queue),
        names: &Names,
        config: &Config,
    ) -> Self {
        let Delivery { exchange, mut envelope, .. } = delivery;
        let (lane, reading) = match names.destination(&exchange) {
            Destination::Tick => (lane.clone(), Reading::of_tick(&envelope, &lane.name)),
            destination if *queue == Queue::Dead => {
                dead::read(&mut envelope, destination, names, config)
            }
            _ => (lane.clone(), Reading::of(&envelope, lane, Some(queue), config)),
        };
        Self::new(envelope, reading, source, lane, config)
    }

    /// A message that leaves a lane's outbox as a dead letter.
    pub fn undelivered(
        entry: Entry<'_>,
        refusal: Refusal,
        lane: &LaneName,
        config: &Config,
    ) -> Self {
        let queue = entry.message.return_queue().map(String::from);
        let reading = Reading::Letter { refusal, admitted: true, queue };
        Self::new(
            entry.message.into_envelope(),
            reading,
            Source::New,
            config.lane(lane.clone()),
            config,
        )
    }

    /// Makes it a dead letter after all.
    pub fn refuse(&mut self, refusal: Refusal, config: &Config) {
        self.reading = refusal.into();
        self.origin = Some(origin(&self.envelope, &self.lane, config).into());
    }

    /// It goes out for the first time. A replay always leaves a receipt.
    pub(super) fn forward(
        &self,
        id: MessageId,
        run: Option<RunKey>,
        delivery: config::Delivery,
    ) -> Output<'_> {
        let route = match (delivery, self.source) {
            (config::Delivery::Exact, _) | (_, Source::Replayed { .. }) => Route::Exact,
            (config::Delivery::Direct, _) => Route::Direct,
        };
        let mut text = Uuid::encode_buffer();
        let outgoing = self.envelope.forward(id.0.hyphenated().encode_lower(&mut text));
        Output::Message(&self.lane.name, Entry::new(route, run, outgoing))
    }

    /// For the audit row of what is not judged.
    pub fn about_origin(&self) -> About<'_> {
        let origin = self.origin.as_deref().cloned().unwrap_or_default();
        About { lane: self.lane.plain_name().map(Into::into), ..origin.into() }
    }

    /// The run that its `parent_run` names.
    pub(super) fn parent(&self) -> Option<RunKey> {
        let named = self.flow().map(|message| &message.parent);
        named.or(self.origin.as_ref().map(|origin| &origin.parent))?.as_ref().map(RunName::key)
    }

    pub(super) fn flow(&self) -> Option<&FlowMessage> {
        match &self.reading {
            Reading::Message(Message::Flow(message)) => Some(message),
            _ => None,
        }
    }

    /// The name of its key in Redis, if it has one.
    pub(super) fn slot_key(&self) -> Option<SlotKey> {
        match &self.reading {
            Reading::Message(Message::Flow(message)) if message.kind != Kind::Expect => {
                Some(message.slot_key)
            }
            Reading::Message(Message::Plain(Some(id))) => Some(id.slot_key),
            _ => None,
        }
    }

    pub(super) fn tick(&self) -> Option<(&LaneName, DateTime<Utc>)> {
        match &self.reading {
            Reading::Tick(lane, tick) => Some((lane, *tick)),
            _ => None,
        }
    }

    pub fn kind(&self) -> Option<Kind> {
        match self.flow() {
            Some(message) => Some(message.kind),
            None if self.lane.plain_name().is_some() => Some(Kind::Plain),
            None => Kind::of(&self.envelope.routing_key),
        }
    }
}

/// Whose a message is, whether or not it can be judged.
pub fn origin(envelope: &Envelope, lane: &Lane, config: &Config) -> Origin {
    let Some(name) = lane.plain_name() else { return Origin::of(&envelope.readable_body()) };
    let id = config.lanes.get(name).and_then(|settings| PlainId::of(name, settings.id(), envelope));
    Origin { subject: id.map(|id| id.subject), ..Origin::default() }
}

impl Reading {
    pub(super) fn of_tick(envelope: &Envelope, lane: &LaneName) -> Self {
        serde_json::from_slice(&envelope.body)
            .map_or(Self::Unwanted, |at| Self::Tick(lane.clone(), at))
    }

    /// Reads a producer's message. A `CC` header can bring one to a queue that is not its own.
    pub fn of(envelope: &Envelope, lane: &Lane, queue: Option<&Queue>, config: &Config) -> Self {
        let read = envelope.check_properties().and_then(|()| match lane.plain_name() {
            Some(name) => read_plain(envelope, name, config),
            None => read_json(envelope, queue, config),
        });
        read.map_or_else(Self::from, Self::Message)
    }
}

fn read_plain(envelope: &Envelope, lane: &str, config: &Config) -> Result<Message, Refusal> {
    let settings = config.lanes.get(lane).ok_or_else(|| unknown_lane(lane))?;
    message::check_size(&envelope.body)?;
    Ok(Message::Plain(PlainId::of(lane, settings.id(), envelope)))
}

fn read_json(
    envelope: &Envelope,
    queue: Option<&Queue>,
    config: &Config,
) -> Result<Message, Refusal> {
    let kind =
        Kind::of(&envelope.routing_key).filter(|&kind| queue.is_none_or(|queue| queue.takes(kind)));
    let kind = kind.ok_or_else(|| unknown_route(envelope))?;
    let answer_to = envelope.answer_to();
    let received = Received {
        routing_key: &envelope.routing_key,
        encoding: envelope.encoding(),
        message_id: envelope.message_id(),
        answer_to: answer_to.as_deref(),
        ..Received::new(kind, &envelope.body)
    };
    message::parse(&received, config)
}

pub fn unknown_lane(lane: &str) -> Refusal {
    Refusal::new(Reason::UnknownRoute, format!("lane {lane} is not in the settings"))
}

pub(super) fn unknown_route(envelope: &Envelope) -> Refusal {
    let cause = match Kind::of(&envelope.routing_key) {
        Some(_) => "it did not reach the queue for its routing key",
        None => "flowgate takes no message with this routing key",
    };
    Refusal::new(Reason::UnknownRoute, cause).with(format_args!("{:?}", envelope.routing_key))
}
