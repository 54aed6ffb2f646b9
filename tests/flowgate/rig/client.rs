//! An ordinary AMQP producer and consumer, which share no code with flowgate.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ConnectionProperties, Consumer};
use serde_json::Value;
use tokio::sync::Mutex;

use super::Message;

/// Connects when needed, to the first of its URLs that answers.
pub struct Amqp {
    urls: String,
    publishing: Mutex<Option<Channel>>,
}

pub struct Reader {
    consumer: Consumer,
    unacked: u32,
}

pub fn table(fields: Value) -> FieldTable {
    fn value(json: &Value) -> AMQPValue {
        match json {
            Value::String(text) => AMQPValue::LongString(text.as_str().into()),
            Value::Array(items) => {
                AMQPValue::FieldArray(Vec::from_iter(items.iter().map(value)).into())
            }
            Value::Object(_) => AMQPValue::FieldTable(table(json.clone())),
            number => AMQPValue::LongLongInt(number.as_i64().unwrap()),
        }
    }
    let mut table = FieldTable::default();
    for (name, json) in fields.as_object().unwrap() {
        table.insert(name.as_str().into(), value(json));
    }
    table
}

impl Amqp {
    pub fn new(urls: &str) -> Self {
        Self { urls: urls.to_owned(), publishing: Mutex::default() }
    }

    /// A channel on a connection of its own.
    pub async fn try_channel(&self) -> anyhow::Result<Channel> {
        for url in self.urls.split(',') {
            if let Ok(connection) = Connection::connect(url, ConnectionProperties::default()).await
            {
                return Ok(connection.create_channel().await?);
            }
        }
        anyhow::bail!("no broker answers")
    }

    pub async fn channel(&self) -> Channel {
        self.try_channel().await.unwrap()
    }

    /// Publishes until the broker has confirmed everything, as a producer that outlives it would.
    pub async fn publish(&self, exchange: &str, messages: &[Message]) {
        for chunk in messages.chunks(1000) {
            let started = Instant::now();
            while let Err(error) = self.try_publish(exchange, chunk).await {
                assert!(started.elapsed() < 2 * super::PATIENCE, "cannot publish: {error}");
                super::pause(100).await;
            }
        }
    }

    async fn try_publish(&self, exchange: &str, messages: &[Message]) -> anyhow::Result<()> {
        let mut kept = self.publishing.lock().await;
        let channel = match kept.take() {
            Some(channel) => channel,
            None => {
                let channel = self.try_channel().await?;
                channel.confirm_select(Default::default()).await.map(|()| channel)?
            }
        };
        let publishes = messages.iter().map(|Message { key, body, properties }| {
            channel.basic_publish(
                exchange.into(),
                key.as_str().into(),
                Default::default(),
                body,
                properties.clone(),
            )
        });
        let confirmed = async {
            for confirm in join_all(publishes).await {
                anyhow::ensure!(confirm?.await?.is_ack(), "nacked");
            }
            Ok(())
        };
        tokio::time::timeout(super::PATIENCE, confirmed).await??;
        *kept = Some(channel);
        Ok(())
    }

    /// Declares a durable queue and binds it.
    pub async fn queue(&self, name: &str, arguments: FieldTable, exchange: &str, pattern: &str) {
        let channel = self.channel().await;
        channel
            .queue_declare(name.into(), QueueDeclareOptions::durable(), arguments)
            .await
            .unwrap();
        channel
            .queue_bind(
                name.into(),
                exchange.into(),
                pattern.into(),
                Default::default(),
                Default::default(),
            )
            .await
            .unwrap();
    }

    pub async fn delete(&self, queue: &str) {
        self.channel().await.queue_delete(queue.into(), Default::default()).await.unwrap();
    }

    pub async fn depth(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        self.channel()
            .await
            .queue_declare(queue.into(), passive, Default::default())
            .await
            .unwrap()
            .message_count()
    }

    pub async fn read(&self, queue: &str) -> Reader {
        let channel = self.channel().await;
        channel.basic_qos(Reader::PREFETCH, Default::default()).await.unwrap();
        let consumer =
            channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
        Reader { consumer: consumer.await.unwrap(), unacked: 0 }
    }

    /// Waits for a queue's next message, and has the broker dead-letter it.
    pub async fn reject_one(&self, queue: &str) {
        let channel = self.channel().await;
        let get = async || channel.basic_get(queue.into(), Default::default()).await.unwrap();
        super::eventually("a message to reject", get)
            .await
            .nack(BasicNackOptions::default())
            .await
            .unwrap();
    }
}

impl Reader {
    const PREFETCH: u16 = 200;

    pub async fn next(&mut self, silence: Duration) -> Option<Message> {
        let delivery =
            tokio::time::timeout(silence, self.consumer.next()).await.ok()?.unwrap().unwrap();
        self.unacked += 1;
        if self.unacked == u32::from(Self::PREFETCH) / 2 {
            self.unacked = 0;
            delivery.ack(BasicAckOptions { multiple: true }).await.unwrap();
        }
        Some(Message {
            key: delivery.routing_key.into(),
            body: delivery.data,
            properties: delivery.properties,
        })
    }
}
