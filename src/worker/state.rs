//! What a worker's tasks share.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify, Semaphore, watch};
use uuid::Uuid;

use super::health::Health;
use super::roster::{Roster, Suspects};
use super::witnesses;
use crate::backend::{Backend, bounded};
use crate::broker::Outlet;
use crate::config::Config;
use crate::fault::Result;
use crate::ledger::Share;
use crate::ledger::audit::{About, Entry, Happening};
use crate::ledger::broker_queues::Witnesses;
use crate::ledger::lanes::WorkerId;
use crate::message::{Lane, Queue};
use crate::telemetry;

/// The servers, and the signals between tasks.
pub struct Worker {
    pub backend: Backend,
    pub health: Health,
    pub(super) id: WorkerId,
    pub(super) roster: watch::Sender<Roster>,
    pub(super) ticks: Outlet,
    /// A cleanup was requested.
    pub(super) wake_timers: Notify,
    /// A run was closed.
    pub(super) wake_janitor: Notify,
    /// A receipt or witness queue has gone out of use.
    pub(super) wake_keeper: Notify,
    /// `NS.out` may have been deleted, and our binding to it with it.
    pub(super) saw_unroutable: AtomicBool,
    /// A queue or exchange of an added lane may be missing.
    pub(super) rewire: Notify,
    pub(super) suspects: Suspects,
    /// One large batch is parsed at a time, since that takes several times its size.
    pub(super) heavy_parsing: Semaphore,
    /// The shared witnesses, and when they were last checked. It is held while they are checked or planted.
    pub(super) planting: Mutex<Option<(Instant, Witnesses)>>,
    declared_at: Mutex<Option<Instant>>,
}

impl Worker {
    /// Connects to nothing yet.
    pub fn new(config: Config) -> anyhow::Result<Self> {
        let backend = Backend::new(config, Share::WORKER)?;
        Ok(Self {
            health: Health::starting(),
            id: WorkerId(Uuid::new_v4()),
            roster: watch::Sender::default(),
            ticks: Outlet::new(backend.broker.clone(), "tick"),
            wake_timers: Notify::new(),
            wake_janitor: Notify::new(),
            wake_keeper: Notify::new(),
            saw_unroutable: AtomicBool::new(false),
            rewire: Notify::new(),
            suspects: Suspects::default(),
            heavy_parsing: Semaphore::new(1),
            planting: Mutex::new(None),
            declared_at: Mutex::new(None),
            backend,
        })
    }

    /// Makes the built-in topology whole. Every task that relies on it begins here. At the start and
    /// after an outage they all come at once, and one declaration serves them all.
    pub(super) async fn declare(&self) -> Result<()> {
        self.declare_unless_within(Duration::from_millis(500)).await
    }

    /// The same, for a task that has just found a part of it missing.
    pub(super) async fn declare_anew(&self) -> Result<()> {
        self.declare_unless_within(Duration::ZERO).await
    }

    async fn declare_unless_within(&self, recent: Duration) -> Result<()> {
        let Backend { ledger, broker, .. } = &self.backend;
        let mut declared_at = self.declared_at.lock().await;
        if declared_at.is_some_and(|at| at.elapsed() < recent) {
            return Ok(());
        }
        let was_declared =
            bounded(async { ledger.read().await?.namespace().was_declared().await }).await?;
        let link = broker.connect("declare").await?;
        for queue in Queue::BUILT_IN.map(|queue| broker.names.of_queue(&queue)) {
            if was_declared && link.inspect(&queue).await?.is_none() {
                bounded(self.record_lost_queue(&queue)).await?;
            }
        }
        link.declare().await?;
        link.close().await;
        if !was_declared {
            let mut tx = ledger.write().await?;
            tx.namespace().mark_declared().await?;
            tx.commit().await?;
        }
        *declared_at = Some(Instant::now());
        Ok(())
    }

    /// Declares a lane's input queue again, once it has been found missing.
    pub(super) async fn restore_input(&self, lane: &Lane) -> Result<()> {
        if lane.name.is_built_in() {
            return self.declare_anew().await;
        }
        let broker = &self.backend.broker;
        bounded(self.record_lost_queue(&broker.names.of_queue(&lane.inputs()[0]))).await?;
        let link = broker.connect("declare").await?;
        link.declare_lane_queue(lane).await?;
        link.close().await;
        self.rewire.notify_one();
        Ok(())
    }

    /// Whatever was in a deleted queue is gone, and someone must be told.
    pub(super) async fn record_lost_queue(&self, queue: &str) -> Result<()> {
        let mut tx = self.backend.ledger.write().await?;
        let about = About { subject: Some(queue.into()), ..About::default() };
        tx.audit()
            .add(&[Entry { what: Happening::QueueLost, about: &about, detail: None }])
            .await?;
        tx.commit().await?;
        telemetry::queue_lost(queue);
        Ok(())
    }

    /// Tidies up after a drain. What a server that is away keeps it from, other workers do later.
    pub(super) async fn sign_off(&self) {
        let tidy = async {
            let mut tx = self.backend.ledger.write().await?;
            tx.workers().remove(self.id).await?;
            tx.commit().await?;
            witnesses::delete_unused_queues(&self.backend).await
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), tidy).await;
        tokio::join!(self.ticks.link().close(), self.backend.inspector.close());
    }
}
