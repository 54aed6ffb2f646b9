//! The exchanges and queues of a namespace.

use lapin::ExchangeKind::{self, Fanout, Headers, Topic};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

use super::Link;
use super::link::CALL_TIMEOUT;
use super::properties::{QUEUE_HEADER, short, text};
use crate::config::Namespace;
use crate::fault::{Result, Server};
use crate::message::{Kind, Queue};

/// RabbitMQ 4 dead-letters after 20 deliveries, and every crash counts as one. `-1` lifts the
/// limit there, but on 3.x it means "drop on the first requeue".
const DELIVERY_LIMIT: i64 = 1_000_000_000;
/// A full holding queue refuses publishes, which keeps a backlog in the input queues.
const HOLD_MESSAGES: i64 = 50_000;
const HOLD_BYTES: i64 = 256 << 20;

/// A holding queue: where messages wait until their transaction's outcome is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Flows,
    Commands,
    /// Replays that go back to the one queue that rejected them.
    Returns,
}

impl Hold {
    pub const ALL: [Self; 3] = [Self::Flows, Self::Commands, Self::Returns];

    /// The name of the queue, and of the exchange in front of it, after the namespace.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Flows => "hold.flows",
            Self::Commands => "hold.commands",
            Self::Returns => "hold.returns",
        }
    }
}

/// The AMQP names of a namespace.
#[derive(Clone, Debug)]
pub struct Names(String);

impl Names {
    pub const INPUT: &str = "in";
    pub const OUTPUT: &str = "out";
    pub const TICK: &str = "tick";
    pub const RETURN: &str = "return";

    pub fn new(namespace: &Namespace) -> Self {
        Self(format!("{namespace}."))
    }

    pub fn of(&self, name: &str) -> String {
        [&self.0, name].concat()
    }

    /// A name without the namespace, if it is in it.
    pub fn local<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.0)
    }

    /// Every queue, by its name after the namespace.
    pub fn queues() -> impl Iterator<Item = &'static str> {
        Queue::ALL.map(Queue::as_str).into_iter().chain(Hold::ALL.map(Hold::as_str))
    }
}

impl Link {
    /// Declares what producers and consumers meet: `NS.in`, `NS.out` and the input queues.
    pub async fn declare_inputs(&self) -> Result<()> {
        let dead = Queue::Dead.as_str();
        for queue in Queue::ALL {
            let mut arguments = FieldTable::default();
            // Dead letters keep their order too, so that a replay sends an event after its records.
            if matches!(queue, Queue::Commands | Queue::Dead) {
                arguments.insert("x-single-active-consumer".into(), true.into());
            }
            self.quorum_queue(queue.as_str(), arguments).await?;
        }
        self.exchange(dead, Fanout, None).await?;
        self.bind(&self.names.of(dead), dead, "", FieldTable::default()).await?;
        self.exchange(Names::OUTPUT, Topic, Some(dead)).await?;
        // Until its bindings exist, what is published to a new `NS.in` becomes a dead letter.
        self.exchange(Names::INPUT, Topic, Some(dead)).await?;
        for kind in Kind::ALL {
            let key = [kind.routing_key(), if kind.is_forwarded() { ".#" } else { "" }].concat();
            let queue = self.names.of(kind.queue().as_str());
            self.bind(&queue, Names::INPUT, &key, FieldTable::default()).await?;
        }
        Ok(())
    }

    /// Declares the whole topology. Any number of workers may do so at once.
    pub async fn declare(&self) -> Result<()> {
        self.declare_inputs().await?;
        self.exchange(Names::TICK, Fanout, None).await?;
        self.bind(&self.names.of(Queue::Flows.as_str()), Names::TICK, "", FieldTable::default())
            .await?;
        self.exchange(Names::RETURN, Headers, Some(Queue::Dead.as_str())).await?;
        for hold in Hold::ALL {
            let onward = if hold == Hold::Returns { Names::RETURN } else { Names::OUTPUT };
            let mut arguments = FieldTable::default();
            arguments
                .insert("x-single-active-consumer".into(), true.into())
                .insert("x-dead-letter-exchange".into(), text(self.names.of(onward)))
                .insert("x-dead-letter-strategy".into(), text("at-least-once"))
                .insert("x-overflow".into(), text("reject-publish"))
                .insert("x-max-length".into(), AMQPValue::LongLongInt(HOLD_MESSAGES))
                .insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(HOLD_BYTES));
            self.quorum_queue(hold.as_str(), arguments).await?;
            // A fanout, so that a held message keeps the routing key that it will go out with.
            self.exchange(hold.as_str(), Fanout, None).await?;
            self.bind(&self.names.of(hold.as_str()), hold.as_str(), "", FieldTable::default())
                .await?;
        }
        Ok(())
    }

    /// Makes a user's queue reachable through `NS.return`, by a header that names it.
    pub async fn bind_return(&self, queue: &str) -> Result<()> {
        let mut arguments = FieldTable::default();
        arguments
            .insert("x-match".into(), text("all-with-x"))
            .insert(QUEUE_HEADER.into(), text(queue));
        self.bind(queue, Names::RETURN, "", arguments).await
    }

    /// Declares a queue on `NS.out` that goes away with this connection.
    pub async fn declare_listener(&self, patterns: &[String]) -> Result<String> {
        let name = self.names.of(&format!("tail.{}", uuid::Uuid::new_v4().simple()));
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        // A reader that stops, as a pager does, must not fill the broker.
        let mut limit = FieldTable::default();
        limit.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(HOLD_BYTES));
        let declare = self.channel.queue_declare(name.as_str().into(), options, limit);
        Server::RabbitMq.within(CALL_TIMEOUT, declare).await?;
        for pattern in patterns {
            self.bind(&name, Names::OUTPUT, pattern, FieldTable::default()).await?;
        }
        Ok(name)
    }

    /// Deletes the namespace's queues and exchanges, with every message in them.
    pub async fn destroy(&self) -> Result<()> {
        for queue in Names::queues() {
            self.channel.queue_delete(self.names.of(queue).into(), Default::default()).await?;
        }
        for name in Names::queues().chain([Names::INPUT, Names::OUTPUT, Names::TICK, Names::RETURN])
        {
            self.channel.exchange_delete(self.names.of(name).into(), Default::default()).await?;
        }
        Ok(())
    }

    async fn exchange(
        &self,
        name: &str,
        kind: ExchangeKind,
        alternate: Option<&str>,
    ) -> Result<()> {
        let mut arguments = FieldTable::default();
        if let Some(alternate) = alternate {
            arguments.insert("alternate-exchange".into(), text(self.names.of(alternate)));
        }
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let declare =
            self.channel.exchange_declare(self.names.of(name).into(), kind, options, arguments);
        Server::RabbitMq.within(CALL_TIMEOUT, declare).await
    }

    async fn quorum_queue(&self, name: &str, mut arguments: FieldTable) -> Result<()> {
        arguments
            .insert("x-queue-type".into(), text("quorum"))
            .insert("x-delivery-limit".into(), AMQPValue::LongLongInt(DELIVERY_LIMIT));
        let declare = self.channel.queue_declare(
            self.names.of(name).into(),
            QueueDeclareOptions::durable(),
            arguments,
        );
        Server::RabbitMq.within(CALL_TIMEOUT, declare).await.map(drop)
    }

    async fn bind(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: FieldTable,
    ) -> Result<()> {
        let bind = self.channel.queue_bind(
            short(queue),
            self.names.of(exchange).into(),
            short(key),
            QueueBindOptions::default(),
            arguments,
        );
        Server::RabbitMq.within(CALL_TIMEOUT, bind).await
    }
}
