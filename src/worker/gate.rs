//! What a worker's tasks share, and the one way out to `NS.out`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tokio::sync::{Mutex, Notify, watch};
use uuid::Uuid;

use super::health::Health;
use crate::broker::management::Management;
use crate::broker::{Acks, Broker, Hold, Inbox, Names, Outgoing, Outlet, Path, Prefetch};
use crate::cache::Cache;
use crate::config::Config;
use crate::fault::{Fault, Result, Server};
use crate::ledger::audit::Entry;
use crate::ledger::{Ledger, Tx};
use crate::message::event::Event;
use crate::telemetry;

/// Past PostgreSQL's own limits on a statement, so it ends only steps whose connection is dead.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// The three servers, and the signals between tasks.
pub struct Gate {
    pub config: Arc<Config>,
    pub ledger: Ledger,
    pub broker: Broker,
    pub cache: Cache,
    pub management: Option<Management>,
    pub health: Health,
    /// Records, pages, their events and ticks.
    pub bulk: Outlet,
    /// Commands, which must not queue behind those.
    pub express: Outlet,
    /// A cleanup was requested.
    pub(super) wake_timers: Notify,
    /// A run was closed.
    pub(super) wake_janitor: Notify,
    /// Counts batches that were taken from a backlog.
    pub(super) full_batches: AtomicU64,
    hazards: watch::Sender<Vec<String>>,
    declared_at: Mutex<Option<Instant>>,
}

/// A transaction whose messages go out if and only if it commits.
pub struct Handoff<'a> {
    pub tx: Tx,
    pub exit: Exit<'a>,
    /// When it began, by PostgreSQL's clock.
    pub now: DateTime<Utc>,
}

/// Publishes under a transaction's stamp. Without an outlet it is a rehearsal, and sends nothing.
#[derive(Clone, Copy)]
pub struct Exit<'a> {
    outlet: Option<&'a Outlet>,
    stamp: Uuid,
}

impl Gate {
    /// Connects to nothing yet. It will hold up to `connections` to PostgreSQL.
    pub fn new(config: Config, connections: u32) -> anyhow::Result<Self> {
        // An application that embeds flowgate may have chosen a provider already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds without CMake"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = Arc::new(config);
        let broker = Broker::new(config.clone());
        Ok(Self {
            ledger: Ledger::new(&config, connections)?,
            cache: Cache::new(config.clone()),
            management: Management::new(&config)?,
            health: Health::starting(),
            bulk: Outlet::new(broker.clone(), "publish flows"),
            express: Outlet::new(broker.clone(), "publish commands"),
            wake_timers: Notify::new(),
            wake_janitor: Notify::new(),
            full_batches: AtomicU64::new(0),
            hazards: watch::Sender::default(),
            declared_at: Mutex::new(None),
            broker,
            config,
        })
    }

    /// Begins a transaction and inserts its verdict.
    pub async fn begin<'a>(&self, outlet: Option<&'a Outlet>) -> Result<Handoff<'a>> {
        if let Some(outlet) = outlet {
            self.refuse_hazards()?;
            outlet.ready().await?;
        }
        let mut tx = self.ledger.write().await?;
        let (stamp, now) = tx.open_verdict().await?;
        Ok(Handoff { tx, exit: Exit { outlet, stamp }, now })
    }

    pub(super) fn refuse_hazards(&self) -> Result<()> {
        match self.hazards.borrow().as_slice() {
            [] => Ok(()),
            hazards => Err(Fault::Busy(format!("refusing to admit: {}", hazards.join("; ")))),
        }
    }

    /// Reads the broker's policies, if it has a management URL. The shield is installed at the
    /// `start`, and again if they turn out unsafe. While the API is away, the last answer stands.
    pub async fn check_policies(&self, start: bool) {
        let Some(management) = &self.management else { return };
        let check = async {
            let hazards = management.hazards().await?;
            if (start || !hazards.is_empty()) && management.shield().await? {
                return management.hazards().await;
            }
            Ok(hazards)
        };
        let hazards = check.await;
        telemetry::policies_read(hazards.as_ref().err());
        hazards.into_iter().for_each(|hazards| drop(self.hazards.send_replace(hazards)));
    }

    /// Subscribes to one of our queues, once PostgreSQL answers and the topology is whole.
    pub(super) async fn subscribe(
        &self,
        queue: &str,
        prefetch: &Prefetch,
    ) -> Result<(Inbox, Acks)> {
        self.declare().await?;
        self.broker.connect(queue).await?.subscribe(&self.broker.names.of(queue), prefetch).await
    }

    async fn declare(&self) -> Result<()> {
        // After an outage every task comes here at once, and one declaration serves them all.
        let mut declared_at = self.declared_at.lock().await;
        if declared_at.is_some_and(|at| at.elapsed() < Duration::from_millis(500)) {
            return Ok(());
        }
        let was_declared = async { self.ledger.read().await?.was_declared().await };
        let was_declared = Server::Postgres.within(STEP_TIMEOUT, was_declared).await?;
        let link = self.broker.connect("declare").await?;
        for queue in
            Names::queues().filter(|_| was_declared).map(|queue| self.broker.names.of(queue))
        {
            if link.inspect(&queue).await?.is_none() {
                self.record_lost_queue(&queue).await?;
            }
        }
        link.declare().await?;
        link.close().await;
        if !was_declared {
            let mut tx = self.ledger.write().await?;
            tx.mark_declared().await?;
            tx.commit().await?;
        }
        *declared_at = Some(Instant::now());
        Ok(())
    }

    /// Whatever was in a deleted queue is gone, and someone must be told.
    async fn record_lost_queue(&self, queue: &str) -> Result<()> {
        let mut tx = self.ledger.write().await?;
        tx.audit(&[Entry {
            kind: "queue",
            outcome: "lost",
            reason: "deleted",
            subject: Some(queue),
            ..Entry::default()
        }])
        .await?;
        tx.commit().await?;
        telemetry::queue_lost(queue);
        Ok(())
    }

    /// Runs one step of a chore. If a backlog was being worked off meanwhile, rests for twice as
    /// long as it took: the chore then gets a third of the time, never none.
    pub(super) async fn giving_way<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let (started, batches) = (Instant::now(), self.full_batches.load(Relaxed));
        let result = Server::Postgres.within(STEP_TIMEOUT, step).await?;
        if self.full_batches.load(Relaxed) != batches {
            tokio::time::sleep((started.elapsed() * 2).min(Duration::from_secs(2))).await;
        }
        Ok(result)
    }

    pub async fn close(&self) {
        tokio::join!(self.bulk.close(), self.express.close());
    }
}

impl Exit<'_> {
    /// Publishes and waits for the confirms.
    pub async fn send(&self, path: Path, messages: Vec<Outgoing<'_>>) -> Result<()> {
        match (self.outlet, path) {
            (None, _) => Ok(()),
            (Some(outlet), Path::Held(hold)) => {
                outlet.send(hold.as_str(), messages, Some(self.stamp)).await
            }
            (Some(outlet), Path::Direct) => outlet.send(Names::OUTPUT, messages, None).await,
        }
    }

    /// Sends events about runs, behind every record that is already held.
    pub async fn announce(&self, events: &[Event]) -> Result<()> {
        self.send(Path::Held(Hold::Flows), events.iter().map(Outgoing::event).collect()).await
    }
}

impl Handoff<'_> {
    /// Sends events, and commits.
    pub async fn commit_with(self, events: &[Event]) -> Result<()> {
        self.exit.announce(events).await?;
        self.tx.commit().await?;
        events.iter().for_each(telemetry::event_published);
        Ok(())
    }
}
