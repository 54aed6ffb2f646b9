//! Batches published with confirms.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::Confirmation;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::properties::short;
use super::{Broker, Link, Outgoing};
use crate::fault::{Fault, Result, Server};

/// Shorter than the 10 s that PostgreSQL lets the surrounding transaction sit idle.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(8);

/// A publishing connection that reconnects when needed. It never consumes: under a memory
/// alarm the broker stops reading from publishers, and acknowledgements must still get through.
pub struct Outlet {
    broker: Broker,
    role: &'static str,
    link: Mutex<Option<Arc<Link>>>,
}

impl Outlet {
    pub fn new(broker: Broker, role: &'static str) -> Self {
        Self { broker, role, link: Mutex::new(None) }
    }

    /// Connects if need be, and fails while the broker blocks publishers.
    pub async fn ready(&self) -> Result<Arc<Link>> {
        let mut current = self.link.lock().await;
        let link = match current.take().filter(|link| link.is_open()) {
            Some(link) => link,
            None => {
                let link = self.broker.connect(self.role).await?;
                let confirm = link.channel.confirm_select(ConfirmSelectOptions::default());
                Server::RabbitMq.within(CONFIRM_TIMEOUT, confirm).await?;
                Arc::new(link)
            }
        };
        let link = current.insert(link);
        if link.connection.status().blocked() { Err(blocked()) } else { Ok(link.clone()) }
    }

    /// Publishes in order to one of the namespace's exchanges, and waits for every confirm.
    pub async fn send(
        &self,
        exchange: &str,
        messages: Vec<Outgoing<'_>>,
        stamp: Option<Uuid>,
    ) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let link = self.ready().await?;
        let exchange = self.broker.names.of(exchange);
        let sent = publish(&link, &exchange, messages, stamp);
        match Server::RabbitMq.within(CONFIRM_TIMEOUT, sent).await {
            Err(Fault::Away(..)) if link.is_open() && link.connection.status().blocked() => {
                Err(blocked())
            }
            Err(fault @ Fault::Away(..)) => {
                self.link.lock().await.take_if(|current| Arc::ptr_eq(current, &link));
                Err(fault)
            }
            result => result,
        }
    }

    pub async fn close(&self) {
        if let Some(link) = self.link.lock().await.take() {
            link.close().await;
        }
    }
}

async fn publish(
    link: &Link,
    exchange: &str,
    messages: Vec<Outgoing<'_>>,
    stamp: Option<Uuid>,
) -> Result<()> {
    let stamp = stamp.map(|stamp| stamp.simple().to_string());
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    // A publish queues its frames when first polled. Polling all before waiting on any keeps
    // their order, and lets lapin fill its socket writes.
    let publishes = messages.into_iter().map(|mut message| {
        stamp.iter().for_each(|stamp| message.stamp(stamp));
        let (key, properties) = (short(message.routing_key), message.take_properties());
        async move {
            link.channel
                .basic_publish(exchange.into(), key, options, &message.body, properties)
                .await
        }
    });
    let mut outcome = Ok(());
    // lapin keeps a confirm that is dropped unread, so all are read even after a refusal.
    for confirm in join_all(publishes).await {
        match confirm?.await? {
            Confirmation::Ack(None) => {}
            // lapin may pin a return on the wrong confirm, so any return fails them all.
            Confirmation::Ack(Some(_)) => {
                return Err(Server::RabbitMq.away(format_args!("no queue is bound to {exchange}")));
            }
            Confirmation::Nack(_) | Confirmation::NotRequested => {
                outcome =
                    Err(Fault::Busy(format!("a queue behind {exchange} is full or has no leader")));
            }
        }
    }
    outcome
}

fn blocked() -> Fault {
    Fault::Busy("RabbitMQ blocks publishers: it has a memory or disk alarm".to_owned())
}
