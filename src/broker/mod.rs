//! RabbitMQ: connections, topology, batches in and confirmed batches out. All of lapin.

mod envelope;
mod inbox;
mod link;
pub mod management;
mod names;
mod outgoing;
mod outlet;
mod pacer;
mod policies;
mod properties;
mod publisher;
mod receipts;
mod topology;
mod version;
mod wire;
mod wiring;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::uri::AMQPUri;
use tokio::sync::Mutex;

pub use envelope::Envelope;
pub use inbox::{Acks, Delivery, Inbox};
pub use link::{Link, QueueState};
pub use names::{Destination, Names};
pub use outgoing::Outgoing;
pub use outlet::{Confirm, Outlet};
pub use policies::InputQueue;
pub use publisher::Route;
pub use receipts::{LaneOutlet, OldReceipts, Receipt};
pub use version::Version;
pub use wire::Charge;
pub use wiring::Binding;
pub use witness::DEAD_NODE_PATIENCE;

use self::wire::Budget;
use crate::config::Config;
use crate::fault::{Fault, Result, Server};

/// The broker drops a frozen worker after two missed beats, and its lanes go to others.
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
    budget: Budget,
}

impl Broker {
    pub fn new(config: Arc<Config>) -> Self {
        let preferred = Arc::new(fastrand::usize(..1 << 16).into());
        Self { names: Names::new(&config.namespace), config, preferred, budget: Budget::default() }
    }

    /// How many addresses `amqp_url` lists.
    pub fn addresses(&self) -> usize {
        self.config.amqp_url.all().len()
    }

    /// `role` names the connection in the broker's management pages.
    pub async fn connect(&self, role: &str) -> Result<Link> {
        let mut fault = Server::RabbitMq.away("FLOWGATE_AMQP_URL is not set");
        let first = self.preferred.load(Ordering::Relaxed);
        for turn in first..first + self.addresses() {
            match self.connect_to(turn, role).await {
                Ok(link) => {
                    self.preferred.store(turn, Ordering::Relaxed);
                    return Ok(link);
                }
                Err(error) => fault = error,
            }
        }
        Err(fault)
    }

    /// Connects to one address, counting round the list.
    pub async fn connect_to(&self, index: usize, role: &str) -> Result<Link> {
        let mut uri = address(&self.config.amqp_url.all()[index % self.addresses()])?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let name = format!("flowgate {} {role}", self.config.namespace);
        let link =
            Link::open(uri, name, self.config.ca_pem.clone(), self.names.clone(), &self.budget);
        Server::RabbitMq.within(CONNECT_TIMEOUT, link).await
    }
}

/// A link that is opened when it is first wanted, and again once it has closed.
pub struct SharedLink {
    broker: Broker,
    role: &'static str,
    current: Mutex<Option<Arc<Link>>>,
}

impl SharedLink {
    pub fn new(broker: Broker, role: &'static str) -> Self {
        Self { broker, role, current: Mutex::new(None) }
    }

    pub async fn get(&self) -> Result<Arc<Link>> {
        let mut current = self.current.lock().await;
        let link = match current.take().filter(|link| link.is_open()) {
            Some(link) => link,
            None => Arc::new(self.broker.connect(self.role).await?),
        };
        Ok(current.insert(link).clone())
    }

    /// Whether an alarm holds up its present link.
    pub async fn is_blocked(&self) -> bool {
        self.current.lock().await.as_ref().is_some_and(|link| link.is_open() && link.is_blocked())
    }

    /// Gives up on a link that has stopped answering.
    pub async fn discard(&self, link: &Arc<Link>) {
        self.current.lock().await.take_if(|current| Arc::ptr_eq(current, link));
    }

    pub async fn close(&self) {
        if let Some(link) = self.current.lock().await.take() {
            link.close().await;
        }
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
