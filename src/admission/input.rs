//! A message, read and ready to be judged.

use chrono::{DateTime, Utc};

use super::dead;
use crate::broker::{Delivery, Envelope, Names};
use crate::cache::Mark;
use crate::config::Config;
use crate::message::{
    self, FlowMessage, Kind, LaneName, Message, Queue, Reason, Received, Refusal,
};
use crate::outbox::Entry;

/// One message of a batch.
pub struct Input {
    pub envelope: Envelope,
    pub reading: Reading,
    pub source: Source,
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
    pub fn new(envelope: Envelope, reading: Reading, source: Source) -> Self {
        Self { envelope, reading, source, mark: None }
    }

    pub fn delivered(
        delivery: Delivery,
        source: Source,
        queue: Queue,
        names: &Names,
        config: &Config,
    ) -> Self {
        let Delivery { exchange, mut envelope, .. } = delivery;
        let reading = match (queue, names.local(&exchange)) {
            (Queue::Dead, exchange) => dead::read(&mut envelope, exchange, names),
            (_, Some(exchange)) if Names::carries_ticks(exchange) => {
                let tick = |at| Reading::Tick(queue.lane(), at);
                serde_json::from_slice(&envelope.body).map_or(Reading::Unwanted, tick)
            }
            _ => Reading::of(&envelope, Some(queue), config),
        };
        Self::new(envelope, reading, source)
    }

    /// A message that leaves the outbox as a dead letter.
    pub fn undelivered(entry: Entry<'_>, refusal: Refusal) -> Self {
        let queue = entry.message.return_queue().map(String::from);
        let reading = Reading::Letter { refusal, admitted: true, queue };
        Self::new(entry.message.into_envelope(), reading, Source::New)
    }

    pub(super) fn flow(&self) -> Option<&FlowMessage> {
        match &self.reading {
            Reading::Message(Message::Flow(message)) => Some(message),
            _ => None,
        }
    }

    pub(super) fn tick(&self) -> Option<(&LaneName, DateTime<Utc>)> {
        match &self.reading {
            Reading::Tick(lane, tick) => Some((lane, *tick)),
            _ => None,
        }
    }

    pub(super) fn kind(&self) -> Option<Kind> {
        self.flow().map(|message| message.kind).or_else(|| Kind::of(&self.envelope.routing_key))
    }
}

impl Reading {
    /// Reads a producer's message. A `CC` header can bring one to a queue that is not its own.
    pub fn of(envelope: &Envelope, queue: Option<Queue>, config: &Config) -> Self {
        let kind = Kind::of(&envelope.routing_key)
            .filter(|kind| queue.is_none_or(|queue| queue == kind.queue()));
        let read = envelope.check_properties().and_then(|()| {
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
        });
        read.map_or_else(Self::from, Self::Message)
    }
}

pub(super) fn unknown_route(envelope: &Envelope) -> Refusal {
    let cause = match Kind::of(&envelope.routing_key) {
        Some(_) => "it did not reach the queue for its routing key",
        None => "flowgate takes no message with this routing key",
    };
    Refusal::new(Reason::UnknownRoute, cause).with(format_args!("{:?}", envelope.routing_key))
}
