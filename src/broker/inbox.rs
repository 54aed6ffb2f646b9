//! Deliveries in batches, and their acknowledgements.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::{Consumer, types::FieldTable};

use super::link::{CALL_TIMEOUT, round_trip};
use super::wire::{Account, Charge};
use super::{Envelope, Link};
use crate::fault::{Result, Server};

/// A batch stops growing here. Storing it and sending it each make a copy.
const BATCH_BYTES: usize = 4 << 20;

/// A message that is ours until it is acknowledged or its link is dropped.
#[derive(Debug)]
pub struct Delivery {
    pub tag: u64,
    /// Where it was published.
    pub exchange: String,
    pub redelivered: bool,
    pub envelope: Envelope,
}

/// A subscription to one queue.
pub struct Inbox {
    consumer: Consumer,
    account: Arc<Account>,
    /// The next delivery, if it has been looked at.
    peeked: Option<Delivery>,
}

/// Acknowledges an inbox's deliveries.
pub struct Acks {
    link: Link,
    prefetch: u16,
    /// lapin cancels a consumer that is dropped, and the broker would then put the deliveries that were
    /// on their way before those that we hold. So it outlives the link, whose end hands all back in order.
    _consumer: Consumer,
}

impl Link {
    /// Subscribes to a queue by its full name.
    ///
    /// A quorum queue keeps returned messages in order only if each new consumer's prefetch covers
    /// them all, so a queue must always be given the same. Memory is bounded by not reading instead.
    pub async fn subscribe(self, queue: &str, prefetch: u16) -> Result<(Inbox, Acks)> {
        self.observed.account.limit();
        let subscribe = async {
            self.channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
            let options = BasicConsumeOptions::default();
            self.channel
                .basic_consume(queue.into(), "fg".into(), options, FieldTable::default())
                .await
        };
        let consumer = Server::RabbitMq.within(CALL_TIMEOUT, subscribe).await?;
        let account = self.observed.account.clone();
        let inbox = Inbox { consumer: consumer.clone(), account, peeked: None };
        Ok((inbox, Acks { link: self, prefetch, _consumer: consumer }))
    }
}

impl Inbox {
    /// Waits for the next delivery, and leaves it to be taken.
    pub async fn peek(&mut self) -> Result<&Delivery> {
        let next = self.receive().await?;
        Ok(self.peeked.insert(next))
    }

    /// The delivery no longer counts against the budget, so the caller must not keep it.
    pub async fn next(&mut self) -> Result<Delivery> {
        let delivery = self.receive().await?;
        Charge::new(&self.account).take_delivery();
        Ok(delivery)
    }

    /// Waits for one delivery, then takes up to `most` of those that have already come.
    pub async fn next_batch(&mut self, most: usize) -> Result<(Vec<Delivery>, Charge)> {
        let (mut batch, mut charge) = (vec![self.receive().await?], Charge::new(&self.account));
        charge.take_delivery();
        while batch.len() < most && charge.bytes < BATCH_BYTES {
            let Some(next) = self.receive().now_or_never() else { break };
            batch.push(next?);
            charge.take_delivery();
        }
        Ok((batch, charge))
    }

    async fn receive(&mut self) -> Result<Delivery> {
        if let Some(peeked) = self.peeked.take() {
            return Ok(peeked);
        }
        let cancelled = || Server::RabbitMq.away("the subscription was cancelled");
        Ok(self.consumer.next().await.ok_or_else(cancelled)??.into())
    }
}

impl From<lapin::message::Delivery> for Delivery {
    fn from(delivery: lapin::message::Delivery) -> Self {
        Self {
            tag: delivery.delivery_tag,
            exchange: delivery.exchange.into(),
            redelivered: delivery.redelivered,
            envelope: Envelope {
                routing_key: delivery.routing_key.into(),
                body: delivery.data,
                properties: delivery.properties,
            },
        }
    }
}

impl Acks {
    /// Acknowledges every delivery up to and including `tag`.
    pub async fn ack(&self, tag: u64) -> Result<()> {
        let ack = self.link.channel.basic_ack(tag, BasicAckOptions { multiple: true });
        Server::RabbitMq.within(CALL_TIMEOUT, ack).await
    }

    /// Returns once the broker has read the acknowledgements so far. Its answer comes behind the
    /// deliveries that are not yet read, so this has no time limit.
    pub async fn round_trip(&self) -> Result<()> {
        round_trip(self.link.channel.clone(), self.prefetch).await
    }

    pub fn link(&self) -> &Link {
        &self.link
    }
}
