//! Messages published with confirms.

use std::sync::Arc;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, TryStreamExt};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{Channel, Confirmation};

use super::link::CALL_TIMEOUT;
use super::pacer::Publish;
use super::properties::short;
use super::{Broker, Link, Outgoing, SharedLink};
use crate::fault::{Fault, Result, Server};

/// The broker's answer to one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirm {
    Taken,
    /// One of the queues that it was routed to did not take it. The others may have.
    Refused,
}

/// A producer's connection, which reconnects when needed. It never consumes: under a memory
/// alarm the broker stops reading from publishers, and acknowledgements must still get through.
pub struct Outlet(SharedLink);

impl Outlet {
    pub fn new(broker: Broker, role: &'static str) -> Self {
        Self(SharedLink::new(broker, role))
    }

    pub fn link(&self) -> &SharedLink {
        &self.0
    }

    /// Publishes in order to exchanges of the namespace. Refused if any message was.
    pub async fn send(&self, messages: Vec<(&str, Outgoing<'_>)>) -> Result<Confirm> {
        let link = self.0.get().await?;
        if link.is_blocked() {
            return Err(Fault::alarm());
        }
        let send = async {
            link.ask_for_confirms().await?;
            let mut unconfirmed = FuturesOrdered::new();
            for (exchange, message) in messages {
                unconfirmed.push_back(publish_one(
                    &link.channel,
                    &link.names.of(exchange),
                    message,
                ));
            }
            unconfirmed.try_collect::<Vec<_>>().await
        };
        match Server::RabbitMq.within(CALL_TIMEOUT / 2, send).await {
            Ok(confirms) if confirms.contains(&Confirm::Refused) => Ok(Confirm::Refused),
            Ok(_) => Ok(Confirm::Taken),
            Err(_) if link.is_open() && link.is_blocked() => Err(Fault::alarm()),
            Err(fault) => {
                self.0.discard(&link).await;
                Err(fault)
            }
        }
    }
}

impl Link {
    pub(super) async fn ask_for_confirms(&self) -> Result<()> {
        if self.channel.status().confirm() {
            return Ok(());
        }
        let select = self.channel.confirm_select(ConfirmSelectOptions::default());
        Server::RabbitMq.within(CALL_TIMEOUT, select).await
    }
}

/// The message's frames are queued when the future is first polled. Polling many before any is
/// waited for lets lapin fill its socket writes.
pub(super) fn publish_one(
    channel: &Arc<Channel>,
    exchange: &str,
    mut message: Outgoing<'_>,
) -> Publish {
    let (exchange, key) = (short(exchange), short(&message.routing_key));
    let (properties, body) = (message.take_properties(), message.body.into_owned());
    let channel = channel.clone();
    let confirmed = async move {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let written = channel.basic_publish(exchange, key, options, &body, properties).await?;
        drop(body);
        match written.await? {
            Confirmation::Ack(None) => Ok(Confirm::Taken),
            // lapin may pin a return on an earlier confirm, so a return must fail all after it.
            Confirmation::Ack(Some(returned)) => {
                let exchange = &returned.delivery.exchange;
                Err(Server::RabbitMq.away(format_args!("no queue is bound to {exchange}")))
            }
            Confirmation::Nack(_) | Confirmation::NotRequested => Ok(Confirm::Refused),
        }
    };
    confirmed.boxed()
}
