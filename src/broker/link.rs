//! One connection with one channel.

use std::time::Duration;

use lapin::options::QueueDeclareOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Names, wire};
use crate::fault::{Result, Server};

/// Creating a quorum queue or electing its leader takes seconds on a busy cluster.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Dropping it cuts the socket, so the broker delivers again whatever was not acknowledged.
pub struct Link {
    pub(super) connection: Connection,
    pub(super) channel: Channel,
    pub(super) names: Names,
    _cut: DropGuard,
}

/// What the broker reports of a queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueState {
    /// Not counting those that a consumer holds or that are being released.
    pub ready: u32,
    pub consumers: u32,
}

impl Link {
    pub(super) async fn open(
        uri: AMQPUri,
        name: String,
        ca_pem: Option<String>,
        names: Names,
    ) -> Result<Self> {
        let cut = CancellationToken::new();
        let guard = cut.clone().drop_guard();
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connection = wire::connect(uri, properties, ca_pem, cut).await?;
        let channel = connection.create_channel().await?;
        Ok(Self { connection, channel, names, _cut: guard })
    }

    pub fn is_open(&self) -> bool {
        self.connection.status().connected() && self.channel.status().connected()
    }

    /// Looks at a queue by its full name, without creating it.
    pub async fn inspect(&self, queue: &str) -> Result<Option<QueueState>> {
        let inspect = async {
            // The broker closes the channel if the queue is missing.
            let channel = self.connection.create_channel().await?;
            let options = QueueDeclareOptions { passive: true, ..Default::default() };
            match channel
                .queue_declare(super::properties::short(queue), options, Default::default())
                .await
            {
                Ok(queue) => Ok(Some(QueueState {
                    ready: queue.message_count(),
                    consumers: queue.consumer_count(),
                })),
                Err(error) if is_missing(&error) => Ok(None),
                Err(error) => Err(error),
            }
        };
        Server::RabbitMq.within(CALL_TIMEOUT, inspect).await
    }

    /// Closes politely, so that the broker has seen every acknowledgement.
    pub async fn close(&self) {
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
    matches!(error.kind(), ErrorKind::ProtocolError(error)
        if *error.kind() == AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND)
            && error.get_message().as_str().contains("no queue"))
}
