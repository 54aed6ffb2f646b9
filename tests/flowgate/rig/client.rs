//! An ordinary AMQP producer and consumer, which share no code with flowgate.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::options::{
    BasicAckOptions, BasicNackOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ConnectionProperties, Consumer, ExchangeKind};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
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

    pub async fn try_publish(&self, exchange: &str, messages: &[Message]) -> anyhow::Result<()> {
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

    /// A purge spares what a consumer holds, so this first waits for the broker to see the last one go.
    pub async fn purge(&self, queue: &str) {
        let channel = self.channel().await;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        super::until("the consumers to go", async || {
            let found = channel.queue_declare(queue.into(), passive, Default::default()).await;
            found.unwrap().consumer_count() == 0
        })
        .await;
        channel.queue_purge(queue.into(), Default::default()).await.unwrap();
    }

    pub async fn fanout(&self, exchange: &str) {
        self.declare_exchange(exchange, ExchangeKind::Fanout, false).await.unwrap();
    }

    pub async fn has_exchange(&self, exchange: &str) -> bool {
        self.declare_exchange(exchange, ExchangeKind::Fanout, true).await.is_ok()
    }

    pub async fn declare_exchange(
        &self,
        exchange: &str,
        kind: ExchangeKind,
        passive: bool,
    ) -> lapin::Result<()> {
        let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
        let channel = self.channel().await;
        channel.exchange_declare(exchange.into(), kind, options, Default::default()).await
    }

    pub async fn delete_exchange(&self, exchange: &str) {
        self.channel().await.exchange_delete(exchange.into(), Default::default()).await.unwrap();
    }

    pub async fn depth(&self, queue: &str) -> u32 {
        self.try_depth(queue).await.unwrap()
    }

    pub async fn try_depth(&self, queue: &str) -> Option<u32> {
        Some(self.inspect(queue).await?.message_count())
    }

    pub async fn has_consumer(&self, queue: &str) -> bool {
        self.inspect(queue).await.is_some_and(|queue| queue.consumer_count() > 0)
    }

    async fn inspect(&self, queue: &str) -> Option<lapin::Queue> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let channel = self.try_channel().await.ok()?;
        channel.queue_declare(queue.into(), passive, Default::default()).await.ok()
    }

    /// Leaves the first message marked as redelivered.
    pub async fn take_and_hand_back(&self, queue: &str) {
        let channel = self.channel().await;
        let consume =
            channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
        consume.await.unwrap().next().await.unwrap().unwrap();
        channel.close(200, "done".into()).await.unwrap();
    }

    pub async fn exists(&self, queue: &str) -> bool {
        self.try_depth(queue).await.is_some()
    }

    /// By the version in the broker's greeting.
    pub async fn is_older_than_4(&self) -> bool {
        for url in self.urls.split(',') {
            let address = url::Url::parse(url).unwrap().socket_addrs(|| Some(5672)).unwrap();
            let Ok(mut socket) = tokio::net::TcpStream::connect(&address[..]).await else {
                continue;
            };
            socket.write_all(b"AMQP\0\0\x09\x01").await.unwrap();
            let mut greeting = vec![0; 4096];
            let length = socket.read(&mut greeting).await.unwrap();
            let greeting = String::from_utf8_lossy(&greeting[..length]);
            // The value follows its length in four bytes.
            return greeting.split_once("\x07versionS").unwrap().1[4..].starts_with("3.");
        }
        panic!("no broker answers")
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
