//! The tasks that only keep time for something else.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Task, Worker};
use crate::fault::Result;
use crate::housekeeping::cleanup::Cleaner;
use crate::housekeeping::expiry::expire;

const PROBE_EVERY: Duration = Duration::from_secs(5);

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
                worker.declare(Duration::ZERO).await?;
            }
        }
    }
}
