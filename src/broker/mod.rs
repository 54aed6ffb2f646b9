//! RabbitMQ: connections, topology, batches in and confirmed batches out. All of lapin.

mod envelope;
mod inbox;
mod link;
pub mod management;
mod outgoing;
mod outlet;
mod properties;
mod topology;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::uri::AMQPUri;

pub use envelope::Envelope;
pub use inbox::{Acks, Delivery, Inbox, Prefetch};
pub use link::Link;
pub use outgoing::{Outgoing, Path};
pub use outlet::Outlet;
pub use topology::{Hold, Names};

use crate::config::Config;
use crate::fault::{Fault, Result, Server};

/// The broker drops a frozen worker after two missed beats, and hands its deliveries to others.
const HEARTBEAT_SECONDS: u16 = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        Server::RabbitMq.away(error)
    }
}

/// Opens connections to whichever of the broker's nodes answers.
#[derive(Clone)]
pub struct Broker {
    pub names: Names,
    config: Arc<Config>,
    /// The URL to try first. Workers start at a random one, to spread over the nodes.
    preferred: Arc<AtomicUsize>,
}

impl Broker {
    pub fn new(config: Arc<Config>) -> Self {
        let preferred = Arc::new(fastrand::usize(..1 << 16).into());
        Self { names: Names::new(&config.namespace), config, preferred }
    }

    /// `role` names the connection in the broker's management pages.
    pub async fn connect(&self, role: &str) -> Result<Link> {
        let urls = self.config.amqp_url.all();
        let mut fault = Server::RabbitMq.away("FLOWGATE_AMQP_URL is not set");
        let first = self.preferred.load(Ordering::Relaxed);
        for turn in first..first + urls.len() {
            match self.dial(&urls[turn % urls.len()], role).await {
                Ok(link) => {
                    self.preferred.store(turn, Ordering::Relaxed);
                    return Ok(link);
                }
                Err(error) => fault = error,
            }
        }
        Err(fault)
    }

    async fn dial(&self, url: &url::Url, role: &str) -> Result<Link> {
        let mut uri = address(url)?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let name = format!("flowgate {} {role}", self.config.namespace);
        let link = Link::open(uri, name, self.config.ca_pem.clone(), self.names.clone());
        Server::RabbitMq.within(CONNECT_TIMEOUT, link).await
    }
}

fn address(url: &url::Url) -> Result<AMQPUri> {
    // lapin's own error would quote the URL, password and all.
    let mut uri: AMQPUri = url
        .as_str()
        .parse()
        .map_err(|_| Server::RabbitMq.away("amqp_url is not a valid AMQP URL"))?;
    if uri.vhost.is_empty() {
        uri.vhost.push('/');
    }
    Ok(uri)
}
