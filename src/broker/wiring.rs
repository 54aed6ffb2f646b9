//! The way into a lane that the settings add.
//!
//! ```text
//! `from` exchanges ─► NS.in.LANE ─► NS.lane.LANE
//! `from` exchanges ─► NS.in.LANE ─► NS.hash.LANE.… ─► NS.lane.LANE.0, NS.lane.LANE.1, …
//! ```

use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::FieldTable;
use serde::{Deserialize, Serialize};

use super::link::CALL_TIMEOUT;
use super::properties::{short, text};
use super::{Link, Names};
use crate::config::{LaneSettings, PartitionBy};
use crate::fault::{Fault, Result, Server};
use crate::message::{LaneName, Queue, digest};

/// One binding, by full names. They are stored, so that those of earlier settings can be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    exchange: String,
    key: String,
    to: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    Queue(String),
    Exchange(String),
}

impl Names {
    /// An exchange's arguments cannot change, so each `partition_by` has an exchange of its own.
    fn hash(&self, lane: &str, by: &PartitionBy) -> String {
        let by = digest(&[String::from(by.clone()).as_bytes()]).as_u128() as u32;
        self.of(&format!("hash.{lane}.{by:08x}"))
    }

    /// From the lane's exchange to its queues, the ones nearest to the queues first.
    pub fn inner_bindings(&self, lane: &str, settings: &LaneSettings) -> Vec<Binding> {
        let input = self.of(&Names::input(&LaneName::from(lane.to_owned())));
        let queues = settings.partitions(lane).into_iter();
        let queues = queues.map(|lane| Target::Queue(self.of_queue(&Queue::Added(lane.name))));
        let bind = |exchange: &str, key: &str, to| Binding {
            exchange: exchange.to_owned(),
            key: key.to_owned(),
            to,
        };
        if settings.partitions == 1 {
            return queues.map(|queue| bind(&input, "", queue)).collect();
        }
        // The key is the queue's weight.
        let hash = self.hash(lane, &settings.partition_by);
        let mut bindings: Vec<_> = queues.map(|queue| bind(&hash, "1", queue)).collect();
        bindings.push(bind(&input, "", Target::Exchange(hash)));
        bindings
    }

    /// From the user's exchanges to the lane's.
    pub fn feeds(&self, lane: &str, settings: &LaneSettings) -> Vec<Binding> {
        let input = self.of(&Names::input(&LaneName::from(lane.to_owned())));
        let bind = |feed: &crate::config::Feed| Binding {
            exchange: feed.exchange.clone(),
            key: feed.key.clone(),
            to: Target::Exchange(input.clone()),
        };
        settings.from.iter().map(bind).collect()
    }
}

impl Link {
    /// Declares the exchange that spreads a lane over its partitions, if it has several.
    /// It deletes itself when its last queue is unbound.
    pub async fn declare_hash(&self, lane: &str, settings: &LaneSettings) -> Result<()> {
        if settings.partitions == 1 {
            return Ok(());
        }
        let mut arguments = FieldTable::default();
        arguments.insert("alternate-exchange".into(), text(self.names.of(Names::DEAD)));
        if let PartitionBy::Header(name) = &settings.partition_by {
            arguments.insert("hash-header".into(), text(name.as_str()));
        }
        let declare = self.channel.exchange_declare(
            self.names.hash(lane, &settings.partition_by).into(),
            ExchangeKind::Custom("x-consistent-hash".to_owned()),
            ExchangeDeclareOptions { durable: true, auto_delete: true, ..Default::default() },
            arguments,
        );
        match Server::RabbitMq.within(CALL_TIMEOUT, declare).await {
            Err(fault) if fault.to_string().contains("exchange type") => Err(Fault::Unwired(
                "partitions need a plugin that comes with RabbitMQ: run \
                 `rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on every node"
                    .to_owned(),
            )),
            declared => declared,
        }
    }

    /// Declares `NS.in.LANE`. Until it is bound onward, what it gets becomes a dead letter.
    pub async fn declare_lane_input(&self, lane: &LaneName) -> Result<()> {
        self.exchange(&Names::input(lane), ExchangeKind::Fanout, Some(Names::DEAD)).await
    }

    /// A binding that the broker refuses leaves the link open.
    pub async fn add_binding(&self, binding: &Binding) -> Result<()> {
        let Binding { exchange, key, to } = binding;
        let bind = async {
            let channel = self.connection.create_channel().await?;
            let (source, key, none) = (short(exchange), short(key), FieldTable::default());
            match to {
                Target::Queue(queue) => {
                    channel.queue_bind(short(queue), source, key, Default::default(), none).await
                }
                Target::Exchange(next) => {
                    channel.exchange_bind(short(next), source, key, Default::default(), none).await
                }
            }
        };
        let explained = async {
            bind.await.map_err(|error| match error.kind() {
                lapin::ErrorKind::ProtocolError(refusal) if error.is_amqp_soft_error() => {
                    let why = refusal.get_message();
                    Fault::Unwired(format!("cannot bind to the exchange {exchange:?}: {why}"))
                }
                _ => error.into(),
            })
        };
        Server::RabbitMq.within(CALL_TIMEOUT, explained).await
    }

    /// A binding that is gone, perhaps with its exchange, counts as removed.
    pub async fn remove_binding(&self, binding: &Binding) -> Result<()> {
        let Binding { exchange, key, to } = binding;
        let unbind = async {
            let channel = self.connection.create_channel().await?;
            let (source, key, none) = (short(exchange), short(key), FieldTable::default());
            match to {
                Target::Queue(queue) => channel.queue_unbind(short(queue), source, key, none).await,
                Target::Exchange(next) => {
                    channel
                        .exchange_unbind(short(next), source, key, Default::default(), none)
                        .await
                }
            }
        };
        Server::RabbitMq.within(CALL_TIMEOUT, unbind).await
    }
}
