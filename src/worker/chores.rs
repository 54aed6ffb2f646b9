//! The tasks that only keep time for something else.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Task, Worker};
use crate::backend::bounded;
use crate::fault::Result;
use crate::housekeeping::cleanup::Cleaner;
use crate::housekeeping::compaction::compact_tables;
use crate::housekeeping::expiry::expire;
use crate::outbox::release_waiting_events;

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// Each half of the outbox rests for 15 s at a time, so this gives it several tries.
const SHRINK_EVERY: Duration = Duration::from_secs(4);

/// Takes the slow steps of every cleanup, apart from the timers so that it cannot delay them.
pub struct Janitor;

impl Task for Janitor {
    fn name(&self) -> &str {
        "janitor"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        worker.health.clear(self.name());
        loop {
            worker.wake_janitor.notified().await;
            while Cleaner::all(&worker.backend).step().await? {}
        }
    }
}

/// Offers to do the expiry, and does it when it is due and no other worker has it.
pub struct Schedule;

impl Task for Schedule {
    fn name(&self) -> &str {
        "expiry"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        worker.health.clear(self.name());
        let interval = worker.backend.config.cleanup.interval;
        loop {
            tokio::time::sleep((interval.0 / 2).min(Duration::from_secs(5))).await;
            expire(&worker.backend, Some(interval)).await?;
        }
    }
}

/// Keeps the outbox small, even while a long transaction keeps vacuum from doing so.
pub struct OutboxSpace;

impl Task for OutboxSpace {
    fn name(&self) -> &str {
        "outbox space"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        worker.health.clear(self.name());
        loop {
            tokio::time::sleep(SHRINK_EVERY).await;
            let shrink = async {
                let mut tx = worker.backend.ledger.write().await?;
                tx.outbox().shrink().await?;
                tx.commit().await
            };
            bounded(shrink).await?;
        }
    }
}

/// Does the same for the small tables whose rows keep changing.
pub struct Compaction;

impl Task for Compaction {
    fn name(&self) -> &str {
        "compaction"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        worker.health.clear(self.name());
        loop {
            tokio::time::sleep(PROBE_EVERY).await;
            compact_tables(&worker.backend).await;
        }
    }
}

/// Keeps an idle worker's knowledge of Redis fresh, and mends the way to `NS.out`.
pub struct Probes;

impl Task for Probes {
    fn name(&self) -> &str {
        "probes"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        worker.health.clear(self.name());
        loop {
            // The cache reports its own health, and the worker is ready without it.
            let _ = worker.backend.cache.probe().await;
            tokio::time::sleep(PROBE_EVERY).await;
            if worker.saw_unroutable.swap(false, Ordering::Relaxed) {
                worker.declare_anew().await?;
                worker.rewire.notify_one();
            }
        }
    }
}

/// Moves events into the outbox once the lanes that they wait for have caught up.
pub struct WaitingEvents;

impl Task for WaitingEvents {
    fn name(&self) -> &str {
        "waiting events"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        worker.health.clear(self.name());
        let mut roster = worker.roster.subscribe();
        loop {
            let _ = roster.wait_for(|roster| roster.has_waiting_events).await;
            let started = Instant::now();
            if !bounded(release_waiting_events(&worker.backend)).await? {
                // Behind a blocked lane there may be many to look through.
                tokio::time::sleep((started.elapsed() * 20).max(Duration::from_millis(20))).await;
            }
        }
    }
}
