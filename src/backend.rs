//! The three servers, as every service uses them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::broker::{Broker, SharedLink};
use crate::cache::Cache;
use crate::config::Config;
use crate::fault::{Result, Server};
use crate::ledger::{Ledger, Share};

/// Past PostgreSQL's own limits on a statement, so it ends only steps whose connection is dead.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Backend {
    pub config: Arc<Config>,
    pub ledger: Ledger,
    pub broker: Broker,
    pub cache: Cache,
    /// For looking at queues. It never publishes, so an alarm does not block it.
    pub inspector: SharedLink,
    /// Something other than a lane's owner has written to an outbox.
    pub outbox_written: Notify,
    /// Counts batches that were taken from a backlog.
    full_batches: AtomicU64,
}

impl Backend {
    /// Connects to nothing yet.
    pub fn new(config: Config, share: Share) -> anyhow::Result<Self> {
        choose_crypto_provider();
        let config = Arc::new(config);
        let broker = Broker::new(config.clone());
        Ok(Self {
            ledger: Ledger::new(&config, share)?,
            cache: Cache::new(config.clone()),
            inspector: SharedLink::new(broker.clone(), "inspect"),
            outbox_written: Notify::new(),
            full_batches: AtomicU64::new(0),
            broker,
            config,
        })
    }

    pub fn note_full_batch(&self) {
        self.full_batches.fetch_add(1, Relaxed);
    }

    /// Runs one step of a chore. If a backlog was being worked off meanwhile, rests for twice as
    /// long as it took: the chore then gets a third of the time, never none.
    pub async fn giving_way<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let (started, batches) = (Instant::now(), self.full_batches.load(Relaxed));
        let result = bounded(step).await?;
        if self.full_batches.load(Relaxed) != batches {
            tokio::time::sleep((started.elapsed() * 2).min(Duration::from_secs(2))).await;
        }
        Ok(result)
    }
}

/// Bounds a step in PostgreSQL by [`STEP_TIMEOUT`].
pub fn bounded<T>(step: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    Server::Postgres.within(STEP_TIMEOUT, step)
}

/// For TLS. An application that embeds flowgate may have chosen one already.
pub fn choose_crypto_provider() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
