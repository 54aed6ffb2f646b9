//! The exchanges and queues of a namespace.

use lapin::ExchangeKind::{self, Direct, Fanout, Headers, Topic};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

use super::Link;
use super::link::CALL_TIMEOUT;
use super::properties::{QUEUE_HEADER, short, text};
use crate::config::Namespace;
use crate::fault::{Result, Server};
use crate::message::{Kind, Lane, LaneName, Queue};

/// RabbitMQ 4 dead-letters after 20 deliveries, and every crash counts as one. `-1` lifts the
/// limit there, but on 3.x it means "drop on the first requeue".
const DELIVERY_LIMIT: i64 = 1_000_000_000;
/// A reader that stops, as a pager does, must not fill the broker.
const LISTENER_BYTES: i64 = 256 << 20;

/// The AMQP names of a namespace.
#[derive(Clone, Debug)]
pub struct Names(String);

impl Names {
    pub const INPUT: &str = "in";
    pub const OUTPUT: &str = "out";
    pub const RETURN: &str = "return";
    /// Lies between the lanes' exchanges and `NS.out`. If `NS.out` is deleted, its alternate
    /// exchange keeps messages from ending in a receipt queue alone.
    const ONWARD: &str = "onward";
    /// Reaches each receipt and witness queue by its name.
    pub(super) const NOTES: &str = "notes";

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

    /// The exchange that a lane sends to.
    pub(super) fn send(lane: &LaneName) -> String {
        format!("send.{lane}")
    }

    /// The exchange through which a lane returns a replay to one queue.
    pub(super) fn send_back(lane: &LaneName) -> String {
        format!("return.{lane}")
    }

    /// The exchange that leads a tick to a lane's first input queue.
    pub fn tick(lane: &LaneName) -> String {
        format!("tick.{lane}")
    }

    /// Whether only ticks are published to this exchange.
    pub fn carries_ticks(exchange: &str) -> bool {
        exchange.split('.').next() == Some("tick")
    }

    /// Whether what is published to this exchange is on its way to `NS.out`.
    pub fn leads_out(exchange: &str) -> bool {
        exchange == Self::OUTPUT || exchange.starts_with("send.")
    }

    /// Whether what is published to this exchange is on its way back to one queue.
    pub fn leads_back(exchange: &str) -> bool {
        exchange.split('.').next() == Some(Self::RETURN)
    }

    fn lane_exchanges() -> impl Iterator<Item = String> {
        Lane::all().into_iter().flat_map(|lane| {
            [Self::send(&lane.name), Self::send_back(&lane.name), Self::tick(&lane.name)]
        })
    }
}

impl Link {
    /// Declares what producers and consumers meet: `NS.in`, `NS.out` and the input queues.
    pub async fn declare_inputs(&self) -> Result<()> {
        let dead = Queue::Dead.as_str();
        for queue in Queue::ALL {
            self.input_queue(queue).await?;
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
        self.exchange(Names::NOTES, Direct, None).await?;
        self.exchange(Names::RETURN, Headers, Some(Queue::Dead.as_str())).await?;
        self.lead_to(Names::ONWARD, Names::OUTPUT, Some(Queue::Dead.as_str())).await?;
        for Lane { name, inputs } in Lane::all() {
            let (tick, queue) = (Names::tick(&name), self.names.of(inputs[0].as_str()));
            self.exchange(&tick, Fanout, None).await?;
            self.bind(&queue, &tick, "", FieldTable::default()).await?;
            self.lead_to(&Names::send(&name), Names::ONWARD, None).await?;
            self.lead_to(&Names::send_back(&name), Names::RETURN, None).await?;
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
        let mut limit = FieldTable::default();
        limit
            .insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(LISTENER_BYTES))
            .insert("x-overflow".into(), text("drop-head"));
        let declare = self.channel.queue_declare(name.as_str().into(), options, limit);
        Server::RabbitMq.within(CALL_TIMEOUT, declare).await?;
        for pattern in patterns {
            self.bind(&name, Names::OUTPUT, pattern, FieldTable::default()).await?;
        }
        Ok(name)
    }

    /// A queue that vanishes while it is bound can make the broker refuse a message.
    pub async fn unbind_listener(&self, queue: &str, patterns: &[String]) -> Result<()> {
        for pattern in patterns {
            self.unbind(queue, Names::OUTPUT, pattern).await?;
        }
        Ok(())
    }

    /// Unbinds every receipt queue, known or not. Workers declare the exchanges again.
    pub async fn delete_lane_exchanges(&self) -> Result<()> {
        for name in Names::lane_exchanges() {
            self.channel.exchange_delete(self.names.of(&name).into(), Default::default()).await?;
        }
        Ok(())
    }

    /// Deletes the namespace's input queues and its exchanges, with every message in them.
    pub async fn destroy(&self) -> Result<()> {
        for queue in Queue::ALL {
            self.delete_queue(&self.names.of(queue.as_str())).await?;
        }
        self.delete_lane_exchanges().await?;
        let dead = Queue::Dead.as_str();
        for name in [Names::INPUT, Names::OUTPUT, Names::RETURN, Names::ONWARD, Names::NOTES, dead]
        {
            self.channel.exchange_delete(self.names.of(name).into(), Default::default()).await?;
        }
        Ok(())
    }

    /// A queue's arguments cannot change, so one that exists is used as it is.
    async fn input_queue(&self, queue: Queue) -> Result<()> {
        let name = self.names.of(queue.as_str());
        if self.inspect(&name).await?.is_some() {
            return Ok(());
        }
        let mut arguments = FieldTable::default();
        arguments
            .insert("x-queue-type".into(), text("quorum"))
            .insert("x-delivery-limit".into(), AMQPValue::LongLongInt(DELIVERY_LIMIT))
            .insert("x-single-active-consumer".into(), true.into())
            .insert("x-overflow".into(), text("reject-publish"));
        if queue != Queue::Dead {
            arguments
                .insert("x-dead-letter-exchange".into(), text(self.names.of(Queue::Dead.as_str())))
                .insert("x-dead-letter-strategy".into(), text("at-least-once"));
        }
        self.durable_queue(&name, arguments).await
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

    /// Declares a fanout that passes everything on to another exchange, under the same routing key.
    async fn lead_to(&self, name: &str, next: &str, alternate: Option<&str>) -> Result<()> {
        self.exchange(name, Fanout, alternate).await?;
        let (source, destination) = (self.names.of(name).into(), self.names.of(next).into());
        let bind = self.channel.exchange_bind(
            destination,
            source,
            "".into(),
            Default::default(),
            Default::default(),
        );
        Server::RabbitMq.within(CALL_TIMEOUT, bind).await
    }

    pub(super) async fn durable_queue(&self, queue: &str, arguments: FieldTable) -> Result<()> {
        let declare =
            self.channel.queue_declare(short(queue), QueueDeclareOptions::durable(), arguments);
        Server::RabbitMq.within(CALL_TIMEOUT, declare).await.map(drop)
    }

    pub(super) async fn bind(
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

    pub(super) async fn unbind(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        let exchange = self.names.of(exchange).into();
        let unbind =
            self.channel.queue_unbind(short(queue), exchange, short(key), Default::default());
        Server::RabbitMq.within(CALL_TIMEOUT, unbind).await
    }
}
