//! Deliveries in batches, within a memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions};
use lapin::{Consumer, types::FieldTable};
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::link::CALL_TIMEOUT;
use super::{Envelope, Link};
use crate::fault::{Result, Server};

/// Bytes that may wait in one inbox.
const BUDGET: usize = 48 << 20;
/// A batch stops growing here. Publishing it makes a second copy.
const BATCH_BYTES: usize = 4 << 20;
/// Small deliveries in a row after which a lowered prefetch is raised again.
const RECOVER_AFTER: usize = 500;

/// How many deliveries the broker may have out to one consumer.
///
/// RabbitMQ limits prefetch by count, not by size. So an inbox that outgrows its budget discards
/// what comes next, unacknowledged, and ends. Its successor asks for fewer at a time.
#[derive(Clone)]
pub struct Prefetch {
    most: u16,
    now: Arc<AtomicU16>,
    is_fixed: bool,
}

impl Prefetch {
    pub fn new(most: u16) -> Self {
        Self { most, now: Arc::new(most.into()), is_fixed: false }
    }

    /// For a queue that would not outlive its subscription. The count alone bounds the memory.
    pub fn fixed(count: u16) -> Self {
        Self { is_fixed: true, ..Self::new(count) }
    }

    /// The count at which messages of this size fill half the budget.
    fn fitting(&self, size: usize) -> u16 {
        (BUDGET / 2 / size.max(1)).clamp(1, self.most.into()) as u16
    }
}

/// A message that is ours until it is acknowledged or its link is dropped.
#[derive(Debug)]
pub struct Delivery {
    pub tag: u64,
    /// Where it was published.
    pub exchange: String,
    pub redelivered: bool,
    pub received: Instant,
    pub envelope: Envelope,
}

/// A subscription to one queue.
pub struct Inbox {
    deliveries: mpsc::UnboundedReceiver<Result<(Delivery, usize)>>,
    waiting_bytes: Arc<AtomicUsize>,
    _pump: AbortOnDropHandle<()>,
}

/// Settles an inbox's deliveries, in order.
pub struct Acks {
    link: Link,
    prefetch: u16,
    /// Settling a tag twice would make the broker close the channel.
    settled: Mutex<u64>,
}

impl Link {
    /// Subscribes to a queue by its full name.
    pub async fn subscribe(self, queue: &str, prefetch: &Prefetch) -> Result<(Inbox, Acks)> {
        let count = prefetch.now.load(Relaxed);
        let subscribe = async {
            self.channel.basic_qos(count, BasicQosOptions::default()).await?;
            let options = BasicConsumeOptions::default();
            self.channel
                .basic_consume(queue.into(), "fg".into(), options, FieldTable::default())
                .await
        };
        let consumer = Server::RabbitMq.within(CALL_TIMEOUT, subscribe).await?;
        let (sender, deliveries) = mpsc::unbounded_channel();
        let waiting_bytes = Arc::new(AtomicUsize::new(0));
        let pump = tokio::spawn(pump(consumer, sender, waiting_bytes.clone(), prefetch.clone()));
        let inbox = Inbox { deliveries, waiting_bytes, _pump: AbortOnDropHandle::new(pump) };
        Ok((inbox, Acks { link: self, prefetch: count, settled: Mutex::new(0) }))
    }
}

/// lapin reads the socket whether or not anyone is ready, so this keeps up with it and counts.
async fn pump(
    mut consumer: Consumer,
    sender: mpsc::UnboundedSender<Result<(Delivery, usize)>>,
    waiting_bytes: Arc<AtomicUsize>,
    prefetch: Prefetch,
) {
    let count = prefetch.now.load(Relaxed);
    let (mut small_streak, mut largest) = (0, 0);
    let resized = loop {
        let delivery = match consumer.next().await {
            Some(Ok(delivery)) => delivery,
            Some(Err(error)) => return drop(sender.send(Err(error.into()))),
            None => {
                return drop(
                    sender.send(Err(Server::RabbitMq.away("the subscription was cancelled"))),
                );
            }
        };
        let delivery = Delivery {
            tag: delivery.delivery_tag,
            exchange: delivery.exchange.into(),
            redelivered: delivery.redelivered,
            received: Instant::now(),
            envelope: Envelope {
                routing_key: delivery.routing_key.into(),
                body: delivery.data,
                properties: delivery.properties,
            },
        };
        let size = delivery.envelope.size();
        let waiting = waiting_bytes.fetch_add(size, Relaxed) + size;
        let _ = sender.send(Ok((delivery, size)));
        largest = largest.max(size);
        if waiting > BUDGET && count > 1 && !prefetch.is_fixed {
            break prefetch.fitting(largest).min(count / 2);
        }
        // Worth the redeliveries only if it is a large step or the last one.
        let fitting = prefetch.fitting(size);
        if fitting > count && (fitting / 4 >= count || fitting == prefetch.most) {
            (small_streak, largest) =
                (small_streak + 1, if small_streak == 0 { size } else { largest });
            if small_streak == RECOVER_AFTER {
                break prefetch.fitting(largest);
            }
        } else {
            small_streak = 0;
        }
    };
    prefetch.now.store(resized, Relaxed);
    drop(sender);
    while consumer.next().await.is_some() {}
}

impl Inbox {
    /// Waits for one delivery, then takes up to `most` of those that have already come.
    /// `None` asks the caller to settle what it has and subscribe again.
    pub async fn next_batch(&mut self, most: usize) -> Result<Option<Vec<Delivery>>> {
        let Some(first) = self.deliveries.recv().await else { return Ok(None) };
        let (first, mut bytes) = first?;
        let mut batch = Vec::with_capacity(most.min(self.deliveries.len() + 1));
        batch.push(first);
        while batch.len() < most && bytes < BATCH_BYTES {
            let Ok(next) = self.deliveries.try_recv() else { break };
            let (delivery, size) = next?;
            batch.push(delivery);
            bytes += size;
        }
        self.waiting_bytes.fetch_sub(bytes, Relaxed);
        Ok(Some(batch))
    }
}

impl Acks {
    /// Acknowledges every delivery up to and including `tag`.
    pub async fn ack(&self, tag: u64) -> Result<()> {
        self.settle(tag, self.link.channel.basic_ack(tag, BasicAckOptions { multiple: true })).await
    }

    /// Has the broker move every unsettled delivery up to `tag` to the queue's dead-letter exchange.
    pub async fn release(&self, tag: u64) -> Result<()> {
        let options = BasicNackOptions { multiple: true, requeue: false };
        self.settle(tag, self.link.channel.basic_nack(tag, options)).await
    }

    async fn settle(&self, tag: u64, send: impl Future<Output = lapin::Result<()>>) -> Result<()> {
        let mut settled = self.settled.lock().await;
        if tag > *settled {
            *settled = tag;
            Server::RabbitMq.within(CALL_TIMEOUT, send).await?;
        }
        Ok(())
    }

    /// Proves by a round trip that the broker has not given these deliveries to another worker.
    pub async fn fence(&self) -> Result<()> {
        let round_trip = self.link.channel.basic_qos(self.prefetch, BasicQosOptions::default());
        Server::RabbitMq.within(super::CONNECT_TIMEOUT, round_trip).await
    }

    pub fn link(&self) -> &Link {
        &self.link
    }
}
