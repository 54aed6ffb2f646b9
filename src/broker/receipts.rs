//! Sending so that each message leaves a receipt, and reading the receipts of an owner that is gone.
//!
//! A lane's exchange is a fanout that leads both onward and to its owner's receipt queue. The broker
//! routes a message to both in one step, so the last receipt is the last message that it took.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Consumer};
use uuid::Uuid;

use super::link::{CALL_TIMEOUT, is_refusal, round_trip};
use super::pacer::Pacer;
use super::properties::{BATCH_HEADER, short, text};
use super::publisher::{Publisher, Route};
use super::{Confirm, Delivery, Link, Names, Outgoing};
use crate::fault::{Result, Server};
use crate::message::{Lane, LaneName};

/// Enough that a few copies which consumers publish to the same exchange hide no receipt. At 16
/// the broker needs 4 µs more for each message, and spends them rebuilding maps. Probably one of
/// the queue's then keeps crossing the 32 entries at which Erlang changes a map's form.
const RECEIPTS_KEPT: i64 = 12;
/// The prefetch of an owner's consumer.
const HELD: u16 = 1;
const MARKER_HEADER: &str = "x-flowgate-marker";

/// What is left of a message that the broker took.
#[derive(Debug)]
pub struct Receipt {
    /// Its `x-flowgate-batch`.
    pub batch: String,
    /// Its `x-flowgate-id`. A dead letter that did not come through flowgate has none.
    pub id: Option<String>,
}

/// What a successor finds in a receipt queue.
pub enum OldReceipts {
    /// The owner is alive, or another successor is reading them.
    InUse,
    /// Nobody else can read them while this is kept.
    Read { receipts: Vec<Receipt>, _exclusive: Box<Exclusive> },
    /// The queue is gone, or its node is.
    Unreadable,
}

/// A successor's consumer, which keeps other successors out.
pub struct Exclusive {
    channel: Channel,
    consumer: Consumer,
}

impl Drop for Exclusive {
    /// lapin cancels a consumer that is dropped. Another successor could then get in while the
    /// receipts are still out on this channel, and find none. Closing hands them back in one step.
    fn drop(&mut self) {
        let (channel, consumer) = (self.channel.clone(), self.consumer.clone());
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CALL_TIMEOUT, channel.close(200, "done".into())).await;
            drop(consumer);
        });
    }
}

/// An owner's connection, with the consumer that shows that it is alive.
pub struct LaneOutlet<'a> {
    link: &'a Link,
    lane: LaneName,
    /// It has a prefetch of 1, and holds its one delivery. So the queue keeps the newest receipts.
    consumer: Consumer,
    held_tag: Option<u64>,
    publisher: Arc<Publisher>,
    pacer: Pacer,
}

impl Link {
    /// Declares a receipt queue, and consumes it on the channel that will publish.
    pub async fn open_receipts(&self, lane: &Lane, queue: &str) -> Result<LaneOutlet<'_>> {
        let mut limit = FieldTable::default();
        limit.insert("x-max-length".into(), AMQPValue::LongLongInt(RECEIPTS_KEPT));
        self.declare_private_queue(queue, limit).await?;
        self.ask_for_confirms().await?;
        let consume = async {
            self.channel.basic_qos(HELD, BasicQosOptions::default()).await?;
            let options = BasicConsumeOptions::default();
            self.channel
                .basic_consume(short(queue), "owner".into(), options, Default::default())
                .await
        };
        let channel = self.channel.clone();
        // If it fails, the publishes fail too.
        let call = move || round_trip(channel.clone(), HELD).map(drop).boxed();
        Ok(LaneOutlet {
            consumer: Server::RabbitMq.within(CALL_TIMEOUT, consume).await?,
            link: self,
            lane: lane.name.clone(),
            held_tag: None,
            pacer: Pacer::new(call),
            publisher: Publisher::new(self, lane, queue).into(),
        })
    }

    /// Consumes a receipt queue exclusively, up to a marker of our own. The receipts are not
    /// acknowledged, so they are back for the next successor if this one dies.
    ///
    /// A queue on a dead node does not answer, so the caller must bound this.
    pub async fn read_receipts(&self, queue: &str) -> Result<OldReceipts> {
        let channel = self.connection.create_channel().await?;
        let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
        let consume =
            channel.basic_consume(short(queue), "successor".into(), options, Default::default());
        let mut exclusive = match consume.await {
            Ok(consumer) => Exclusive { channel: channel.clone(), consumer },
            Err(error) if is_refusal(&error, AMQPSoftError::ACCESSREFUSED, "exclusive") => {
                return Ok(OldReceipts::InUse);
            }
            Err(error) if error.is_amqp_soft_error() => return Ok(OldReceipts::Unreadable),
            Err(error) => return Err(error.into()),
        };
        let own_marker = Uuid::new_v4().to_string();
        let mut marker = Outgoing::json(queue, &[][..]);
        marker.set(MARKER_HEADER, &own_marker);
        let (notes, properties) = (self.names.of(Names::NOTES), marker.take_properties());
        channel
            .basic_publish(notes.into(), short(queue), Default::default(), &[], properties)
            .await?;

        let mut receipts = Vec::new();
        while let Some(delivery) = exclusive.consumer.next().await {
            let Delivery { tag, envelope, .. } = delivery?.into();
            if let Some(marker) = envelope.header(MARKER_HEADER) {
                // Markers that piled up would push the receipts out.
                channel.basic_ack(tag, BasicAckOptions::default()).await?;
                if marker == own_marker {
                    return Ok(OldReceipts::Read { receipts, _exclusive: Box::new(exclusive) });
                }
            } else if let Some(batch) = envelope.header(BATCH_HEADER) {
                let id = envelope.public_id().map(String::from);
                receipts.push(Receipt { batch: batch.to_owned(), id });
            }
        }
        Ok(OldReceipts::Unreadable)
    }

    /// Stops a lane's messages from reaching a receipt queue. It works while the queue's node is down.
    pub async fn unbind_receipts(&self, lane: &LaneName, queue: &str) -> Result<()> {
        for exchange in Names::receipted(lane) {
            self.unbind(queue, &exchange, "").await?;
        }
        Ok(())
    }

    /// Declares a classic queue on this connection's node, which `NS.notes` reaches by its name.
    ///
    /// On a classic queue these arguments beat a policy's. Otherwise a catch-all policy could make
    /// it refuse messages, or copy them to the user's dead-letter queue.
    pub(super) async fn declare_private_queue(
        &self,
        queue: &str,
        mut arguments: FieldTable,
    ) -> Result<()> {
        arguments
            .insert("x-queue-type".into(), text("classic"))
            .insert("x-overflow".into(), text("drop-head"))
            .insert("x-dead-letter-exchange".into(), text(self.names.of("nowhere")));
        if self.version().keeps_receipts() {
            arguments.insert("x-queue-leader-locator".into(), text("client-local"));
        }
        self.durable_queue(queue, arguments).await?;
        self.bind(queue, Names::NOTES, queue, FieldTable::default()).await
    }
}

impl<'a> LaneOutlet<'a> {
    pub fn queue(&self) -> &str {
        &self.publisher.receipts
    }

    pub fn link(&self) -> &'a Link {
        self.link
    }

    /// From here on the lane's messages leave receipts.
    pub async fn bind(&mut self) -> Result<()> {
        for exchange in Names::receipted(&self.lane) {
            self.link.bind(self.queue(), &exchange, "", FieldTable::default()).await?;
        }
        Ok(())
    }

    /// Puts messages behind those given so far, under their batch's name.
    pub fn publish(
        &mut self,
        batch: String,
        messages: impl Iterator<Item = (Route, Outgoing<'static>)> + Send + 'static,
    ) {
        let publisher = self.publisher.clone();
        let publish = move |(route, message)| publisher.publish(route, &batch, message);
        self.pacer.push(messages.map(publish));
    }

    /// The answer to the oldest message that has had none. It is safe to cancel.
    pub async fn next_confirm(&mut self) -> Result<Confirm> {
        self.pacer.next_confirm().await
    }

    /// Returns when the receipt queue is no longer ours. Others then take this owner for dead.
    pub async fn lost(&mut self) -> crate::fault::Fault {
        loop {
            match self.consumer.next().await {
                Some(Ok(delivery)) => self.held_tag = Some(delivery.delivery_tag),
                Some(Err(error)) => return error.into(),
                None => return Server::RabbitMq.away("the receipt queue is gone"),
            }
        }
    }

    /// Fails if the receipt queue is no longer ours.
    pub fn check(&mut self) -> Result<()> {
        self.lost().now_or_never().map_or(Ok(()), Err)
    }

    /// Swaps the held delivery for the next, before the broker's consumer timeout closes the channel.
    /// That may use up the newest receipt, so all that was sent must be on record.
    pub async fn renew(&mut self) -> Result<()> {
        if let Some(tag) = self.held_tag.take() {
            self.link.channel.basic_ack(tag, BasicAckOptions::default()).await?;
        }
        Ok(())
    }
}
