//! Messages published with confirms.

use futures_util::stream::FuturesOrdered;
use futures_util::{Stream, TryStreamExt};
use lapin::Confirmation;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};

use super::link::CALL_TIMEOUT;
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
        let (exchanges, messages): (Vec<_>, Vec<_>) = messages
            .into_iter()
            .map(|(exchange, message)| (link.names.of(exchange), message))
            .unzip();
        let send = async {
            link.ask_for_confirms().await?;
            let messages = exchanges.iter().map(String::as_str).zip(messages);
            link.publish(messages).try_collect::<Vec<_>>().await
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

    /// Publishes each message to an exchange, in order, and yields their confirms in that order.
    ///
    /// A publish queues its frames when it is first polled. All are polled before any is waited
    /// for, which lets lapin fill its socket writes.
    pub(super) fn publish<'a>(
        &'a self,
        messages: impl Iterator<Item = (&'a str, Outgoing<'a>)>,
    ) -> impl Stream<Item = Result<Confirm>> + Unpin {
        let publish = |(exchange, message)| self.publish_one(exchange, message);
        messages.map(publish).collect::<FuturesOrdered<_>>()
    }

    pub(super) async fn publish_one(
        &self,
        exchange: &str,
        mut message: Outgoing<'_>,
    ) -> Result<Confirm> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (key, properties) = (short(&message.routing_key), message.take_properties());
        let written =
            self.channel.basic_publish(exchange.into(), key, options, &message.body, properties);
        match written.await?.await? {
            Confirmation::Ack(None) => Ok(Confirm::Taken),
            // lapin may pin a return on the wrong confirm, so any return must fail them all.
            Confirmation::Ack(Some(_)) => {
                Err(Server::RabbitMq.away(format_args!("no queue is bound to {exchange}")))
            }
            Confirmation::Nack(_) | Confirmation::NotRequested => Ok(Confirm::Refused),
        }
    }
}
