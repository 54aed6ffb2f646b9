//! A delivery, read and ready to be judged.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::broker::{Delivery, Envelope, Names};
use crate::message::event::Event;
use crate::message::{self, FlowMessage, Kind, Message, Queue, Reason, Refusal};
use crate::rules::FlowSettings;

/// One message of a batch.
pub struct Input {
    pub envelope: Envelope,
    pub reading: Reading,
    pub source: Source,
    /// The run token under which Redis says that it is settled.
    pub mark: Option<Uuid>,
}

/// How a message came to be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Delivered,
    Redelivered,
    /// From the dead letter with this id. An approved command skips the window.
    Replayed {
        letter: i64,
        approved: bool,
    },
}

/// What a message turned out to be.
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Reading {
    Message(Message),
    /// It becomes a dead letter without being judged.
    Letter {
        refusal: Refusal,
        admitted: bool,
        queue: Option<String>,
    },
    /// A replay of something that has passed the filter before, for all consumers or one queue.
    Admitted {
        queue: Option<String>,
    },
    Tick(DateTime<Utc>),
    /// An event that nobody listens for.
    LetGo,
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
        queue: Queue,
        names: &Names,
        settings: &FlowSettings,
    ) -> Self {
        let source = Source::of(&delivery);
        let Delivery { exchange, mut envelope, .. } = delivery;
        let reading = match (queue, names.local(&exchange)) {
            (Queue::Dead, exchange) => read_dead(&mut envelope, exchange),
            (Queue::Flows, Some(Names::TICK)) => {
                serde_json::from_slice(&envelope.body).map_or(Reading::LetGo, Reading::Tick)
            }
            _ => Reading::of(&envelope, Some(queue), settings),
        };
        Self::new(envelope, reading, source)
    }

    pub fn flow(&self) -> Option<&FlowMessage> {
        match &self.reading {
            Reading::Message(Message::Flow(message)) => Some(message),
            _ => None,
        }
    }
}

impl Source {
    pub fn of(delivery: &Delivery) -> Self {
        if delivery.redelivered { Self::Redelivered } else { Self::Delivered }
    }
}

impl Reading {
    /// Reads a producer's message. A `CC` header can bring one to a queue that is not its own.
    pub fn of(envelope: &Envelope, queue: Option<Queue>, settings: &FlowSettings) -> Self {
        let kind = Kind::of(&envelope.routing_key)
            .filter(|kind| queue.is_none_or(|queue| queue == kind.queue()));
        let read = envelope.check_properties().and_then(|()| {
            let kind = kind.ok_or_else(|| unknown_route(envelope))?;
            message::parse(kind, &envelope.body, envelope.message_id(), &|flow_id| {
                settings.shape(flow_id)
            })
        });
        read.map_or_else(Self::from, Self::Message)
    }
}

/// `NS.dead` is the alternate exchange of ours, and the dead-letter exchange of users' queues.
/// A delivery still names the exchange that it was sent to.
fn read_dead(envelope: &mut Envelope, exchange: Option<&str>) -> Reading {
    let admitted = |reason, cause: String, queue: Option<&str>| Reading::Letter {
        refusal: Refusal::new(reason, cause),
        admitted: true,
        queue: queue.map(String::from),
    };
    let key = envelope.routing_key.as_str();
    match (exchange, envelope.last_death(), envelope.return_queue()) {
        (Some(Names::OUTPUT), ..) if Kind::of(key).is_none() && key != Event::FLOW_COMPLETED => {
            Reading::LetGo
        }
        (Some(Names::OUTPUT), ..) => admitted(
            Reason::Unroutable,
            format!(
                "no queue is bound for {}",
                Kind::of(key).map_or(key, |kind| kind.routing_key())
            ),
            None,
        ),
        (Some(Names::RETURN), _, Some(queue)) => admitted(
            Reason::Rejected,
            format!("queue {queue} was gone when this was replayed to it"),
            Some(queue),
        ),
        (Some(exchange), Some((queue, why, key)), _) if exchange == Queue::Dead.as_str() => {
            let reading = admitted(
                Reason::Rejected,
                format!("queue {queue} dead-lettered it ({why})"),
                Some(queue),
            );
            // The queue may have replaced the routing key.
            envelope.routing_key = key.to_owned();
            reading
        }
        _ => envelope.check_properties().err().unwrap_or_else(|| unknown_route(envelope)).into(),
    }
}

fn unknown_route(envelope: &Envelope) -> Refusal {
    let cause = match Kind::of(&envelope.routing_key) {
        Some(_) => "it did not reach the queue for its routing key",
        None => "flowgate takes no message with this routing key",
    };
    Refusal::new(Reason::UnknownRoute, cause).with(format_args!("{:?}", envelope.routing_key))
}
