//! The exchanges and queues of a namespace.

use lapin::ExchangeKind::{self, Direct, Fanout, Headers, Topic};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

use super::link::CALL_TIMEOUT;
use super::properties::{QUEUE_HEADER, short, text};
use super::{Link, Names};
use crate::fault::{Result, Server};
use crate::message::{Kind, Lane, LaneName, Queue};

/// RabbitMQ 4 dead-letters after 20 deliveries, and every crash counts as one. `-1` lifts the
/// limit there, but on 3.x it means "drop on the first requeue".
const DELIVERY_LIMIT: i64 = 1_000_000_000;
/// A reader that stops, as a pager does, must not fill the broker.
const LISTENER_BYTES: i64 = 256 << 20;

impl Link {
    /// Declares what producers and consumers meet: `NS.in`, `NS.out` and the built-in input queues.
    pub async fn declare_inputs(&self) -> Result<()> {
        for queue in Queue::BUILT_IN {
            self.input_queue(&queue).await?;
        }
        self.exchange(Names::DEAD, Fanout, None).await?;
        self.bind(&self.names.of_queue(&Queue::Dead), Names::DEAD, "", FieldTable::default())
            .await?;
        self.exchange(Names::OUTPUT, Topic, Some(Names::DEAD)).await?;
        // Until its bindings exist, what is published to a new `NS.in` becomes a dead letter.
        self.exchange(Names::INPUT, Topic, Some(Names::DEAD)).await?;
        for kind in Kind::ALL {
            let key = [kind.routing_key(), if kind.may_go_on() { ".#" } else { "" }].concat();
            let queue = self.names.of_queue(&kind.queue());
            self.bind(&queue, Names::INPUT, &key, FieldTable::default()).await?;
        }
        Ok(())
    }

    /// Declares the built-in lanes, and what all lanes share. Any number of workers may do so at once.
    pub async fn declare(&self) -> Result<()> {
        self.declare_inputs().await?;
        self.exchange(Names::NOTES, Direct, None).await?;
        self.exchange(Names::RETURN, Headers, Some(Names::DEAD)).await?;
        for lane in Lane::BUILT_IN {
            self.declare_tick(&lane).await?;
            self.declare_sending(&lane).await?;
            self.lead_to(&Names::send_back(&lane.name), Names::RETURN, None).await?;
        }
        Ok(())
    }

    /// Declares the queue of a lane or partition that the settings add.
    pub async fn declare_lane_queue(&self, lane: &Lane) -> Result<()> {
        self.input_queue(&Queue::Added(lane.name.clone())).await?;
        self.declare_tick(lane).await
    }

    async fn declare_tick(&self, lane: &Lane) -> Result<()> {
        let (tick, queue) = (Names::tick(&lane.name), self.names.of_queue(&lane.inputs()[0]));
        self.exchange(&tick, Fanout, None).await?;
        self.bind(&queue, &tick, "", FieldTable::default()).await
    }

    /// Declares the exchange that a lane's consumers bind to.
    pub async fn declare_output(&self, lane: &Lane) -> Result<()> {
        self.exchange(&Names::output(lane), Topic, Some(Names::DEAD)).await?;
        self.lead_to(&Names::onward(lane), &Names::output(lane), Some(Names::DEAD)).await
    }

    /// Declares the whole way from a lane's owner to its consumers.
    pub async fn declare_sending(&self, lane: &Lane) -> Result<()> {
        self.declare_output(lane).await?;
        self.lead_to(&Names::send(&lane.name), &Names::onward(lane), None).await
    }

    /// Makes a user's queue reachable through `NS.return`, by a header that names it.
    pub async fn bind_return(&self, queue: &str) -> Result<()> {
        let mut arguments = FieldTable::default();
        arguments
            .insert("x-match".into(), text("all-with-x"))
            .insert(QUEUE_HEADER.into(), text(queue));
        self.bind(queue, Names::RETURN, "", arguments).await
    }

    /// Declares a queue on an output that goes away with this connection.
    pub async fn declare_listener(&self, output: &str, patterns: &[String]) -> Result<String> {
        let name = self.names.of(&format!("tail.{}", uuid::Uuid::new_v4().simple()));
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let mut limit = FieldTable::default();
        limit
            .insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(LISTENER_BYTES))
            .insert("x-overflow".into(), text("drop-head"));
        let declare = self.channel.queue_declare(name.as_str().into(), options, limit);
        Server::RabbitMq.within(CALL_TIMEOUT, declare).await?;
        for pattern in patterns {
            self.bind(&name, output, pattern, FieldTable::default()).await?;
        }
        Ok(name)
    }

    /// A queue that vanishes while it is bound can make the broker refuse a message.
    pub async fn unbind_listener(
        &self,
        queue: &str,
        output: &str,
        patterns: &[String],
    ) -> Result<()> {
        for pattern in patterns {
            self.unbind(queue, output, pattern).await?;
        }
        Ok(())
    }

    /// Unbinds every receipt queue of a lane, known or not. Its next owner declares the exchanges again.
    pub async fn delete_sending(&self, lane: &LaneName) -> Result<()> {
        self.delete_exchanges(Names::receipted(lane)).await
    }

    /// Deletes what a lane or partition has to itself, with every message in its queues.
    pub async fn delete_lane_queues(&self, lane: &Lane) -> Result<()> {
        for queue in lane.inputs() {
            self.delete_queue(&self.names.of_queue(&queue)).await?;
        }
        self.delete_exchanges([Names::tick(&lane.name)]).await?;
        self.delete_sending(&lane.name).await
    }

    /// Deletes the exchanges that the partitions of an added lane share.
    pub async fn delete_lane_exchanges(&self, lane: &Lane) -> Result<()> {
        self.delete_exchanges([Names::input(&lane.name)]).await?;
        if lane.plain_name().is_some() {
            self.delete_exchanges([Names::onward(lane), Names::output(lane)]).await?;
        }
        Ok(())
    }

    /// Deletes the exchanges that belong to no one lane.
    pub async fn delete_shared_exchanges(&self) -> Result<()> {
        let onward = Names::onward(&Lane::FLOWS);
        let names =
            [Names::INPUT, Names::OUTPUT, Names::RETURN, &onward, Names::NOTES, Names::DEAD];
        self.delete_exchanges(names).await
    }

    pub async fn delete_exchanges(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        for name in Vec::from_iter(names.into_iter().map(|name| self.names.of(name.as_ref()))) {
            let delete = self.channel.exchange_delete(name.into(), Default::default());
            Server::RabbitMq.within(CALL_TIMEOUT, delete).await?;
        }
        Ok(())
    }

    /// A queue's arguments cannot change, so one that exists is used as it is.
    async fn input_queue(&self, queue: &Queue) -> Result<()> {
        let name = self.names.of_queue(queue);
        if self.inspect(&name).await?.is_some() {
            return Ok(());
        }
        let mut arguments = FieldTable::default();
        arguments
            .insert("x-queue-type".into(), text("quorum"))
            .insert("x-delivery-limit".into(), AMQPValue::LongLongInt(DELIVERY_LIMIT))
            .insert("x-single-active-consumer".into(), true.into())
            .insert("x-overflow".into(), text("reject-publish"));
        if *queue != Queue::Dead {
            arguments
                .insert("x-dead-letter-exchange".into(), text(self.names.of(Names::DEAD)))
                .insert("x-dead-letter-strategy".into(), text("at-least-once"));
        }
        self.durable_queue(&name, arguments).await
    }

    pub(super) async fn exchange(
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
