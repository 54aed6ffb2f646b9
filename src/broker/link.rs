//! One connection with one channel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::options::{BasicQosOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::properties::short;
use super::wire::{self, Budget, Observed};
use super::{Names, Version};
use crate::fault::{Fault, Result, Server};

/// Creating a quorum queue or electing its leader takes seconds on a busy cluster.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// The broker waits this long for a quorum queue's figures, and then gives zeros.
const FIGURES_TIMEOUT: Duration = Duration::from_millis(250);

/// Dropping it cuts the socket, so the broker delivers again whatever was not acknowledged.
pub struct Link {
    pub(super) connection: Connection,
    pub(super) channel: Arc<Channel>,
    pub(super) names: Names,
    pub(super) observed: Arc<Observed>,
    cut: DropGuard,
}

/// What the broker reports of a queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueState {
    /// Not counting those that a consumer holds.
    pub ready: u32,
    pub consumers: u32,
    /// The answer was slow, so zeros may only mean that the queue is busy.
    came_late: bool,
}

impl QueueState {
    pub fn is_surely_empty(self) -> bool {
        self.ready == 0 && !self.came_late
    }
}

impl Link {
    pub(super) async fn open(
        uri: AMQPUri,
        name: String,
        ca_pem: Option<String>,
        names: Names,
        budget: &Budget,
    ) -> Result<Self> {
        let (cut, observed) = (CancellationToken::new(), Arc::new(Observed::new(budget)));
        let guard = cut.clone().drop_guard();
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connection = wire::connect(uri, properties, ca_pem, cut, observed.clone()).await?;
        let channel = connection.create_channel().await?.into();
        Ok(Self { connection, channel, names, observed, cut: guard })
    }

    pub fn is_open(&self) -> bool {
        self.connection.status().connected() && self.channel.status().connected()
    }

    /// The broker has stopped reading from this connection, because of a memory or disk alarm.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// The broker ended the connection or its channel, as opposed to the network.
    pub fn was_closed_by_broker(&self) -> bool {
        self.observed.was_closed_by_broker()
    }

    pub fn version(&self) -> Version {
        self.observed.version()
    }

    /// Looks at a queue by its full name, without creating it.
    pub async fn inspect(&self, queue: &str) -> Result<Option<QueueState>> {
        let inspect = async {
            // The broker closes the channel if the queue is missing.
            let channel = self.connection.create_channel().await?;
            let options = QueueDeclareOptions { passive: true, ..Default::default() };
            let asked_at = Instant::now();
            match channel.queue_declare(short(queue), options, Default::default()).await {
                Ok(queue) => Ok(Some(QueueState {
                    ready: queue.message_count(),
                    consumers: queue.consumer_count(),
                    came_late: asked_at.elapsed() >= FIGURES_TIMEOUT,
                })),
                Err(error) if is_missing(&error) => Ok(None),
                Err(error) => Err(error),
            }
        };
        Server::RabbitMq.within(CALL_TIMEOUT, inspect).await
    }

    /// How many messages a queue holds that has no consumer. A slow answer is not believed.
    pub async fn count_surely(&self, queue: &str) -> Result<u32> {
        match self.inspect(queue).await? {
            Some(state) if state.came_late => {
                Err(Fault::Busy(format!("{queue} is slow to say how many messages it has")))
            }
            Some(state) if state.consumers > 0 => {
                Err(Fault::Busy(format!("{queue} has a consumer")))
            }
            state => Ok(state.map_or(0, |state| state.ready)),
        }
    }

    /// Deletes a queue by its full name. A failure leaves the link open.
    pub async fn delete_queue(&self, queue: &str) -> Result<()> {
        let delete = async {
            let channel = self.connection.create_channel().await?;
            channel.queue_delete(short(queue), Default::default()).await
        };
        Server::RabbitMq.within(CALL_TIMEOUT, delete).await.map(drop)
    }

    /// Succeeds if the broker answers a call.
    pub async fn ping(&self) -> Result<()> {
        Server::RabbitMq.within(CALL_TIMEOUT, self.connection.create_channel()).await.map(drop)
    }

    /// Lifts the limit on unread deliveries, so that the answer to a call can get past them.
    pub fn read_on(&self) {
        self.observed.account.lift_limit();
    }

    /// Drops the socket without a word.
    pub fn cut(&self) {
        self.cut.token().cancel();
    }

    /// Closes politely, so that the broker has seen every acknowledgement.
    pub async fn close(&self) {
        self.read_on();
        let close = async {
            self.channel.close(200, "done".into()).await?;
            self.connection.close(200, "done".into()).await
        };
        // If it fails, dropping the link has the same effect, later.
        let _ = tokio::time::timeout(Duration::from_secs(2), close).await;
    }
}

/// The broker also answers 404 for a queue whose node is down, in other words.
fn is_missing(error: &lapin::Error) -> bool {
    is_refusal(error, AMQPSoftError::NOTFOUND, "no queue")
}

/// Whether the broker closed a channel with this code and these words.
pub(super) fn is_refusal(error: &lapin::Error, code: AMQPSoftError, words: &str) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(error)
        if *error.kind() == AMQPErrorKind::Soft(code) && error.get_message().as_str().contains(words))
}

/// Returns once the broker has dealt with all that was sent on a channel. It sets the prefetch that
/// the channel has already, which changes nothing.
pub(super) async fn round_trip(channel: Arc<Channel>, prefetch: u16) -> Result<()> {
    Ok(channel.basic_qos(prefetch, BasicQosOptions::default()).await?)
}
