//! The worker: its tasks, their restarts, and the order in which they stop.
//!
//! A message goes through `lane/intake.rs`, `admission`, and `lane/sender.rs`, in that order.

mod balance;
mod chores;
mod health;
mod lane;
mod lanes;
mod roster;
mod state;
mod timers;
mod wiring;
mod witnesses;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use state::Worker;

use self::health::STARTUP;
use crate::backend::bounded;
use crate::fault::{Fault, Result};
use crate::housekeeping::compaction::end_abandoned_compactions;
use crate::ledger::SchemaState;
use crate::retry::Backoff;

/// Leaves 10 s of a pod's 30 s grace period for closing connections.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

/// Work that goes on until it is stopped, and starts over after a fault.
trait Task: Send + Sync + 'static {
    /// Its name in `/readyz` and in logs.
    fn name(&self) -> &str;

    /// Runs until `stop`, a fault, or a reason of its own to start over.
    fn session(
        &self,
        worker: &Worker,
        stop: &CancellationToken,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Works until `stop`, then drains. Only a schema or settings that it cannot use make it fail.
pub async fn run(worker: Arc<Worker>, stop: CancellationToken) -> anyhow::Result<()> {
    let Some(started) = stop.run_until_cancelled(start(&worker)).await else { return Ok(()) };
    started?;
    let (mut lanes, mut roster, mut chores) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
    spawn(&mut roster, &worker, &CancellationToken::new(), roster::Watcher);
    spawn(&mut chores, &worker, &stop, timers::Timers);
    spawn(&mut chores, &worker, &stop, witnesses::Keeper);
    spawn(&mut chores, &worker, &stop, chores::Probes);
    spawn(&mut chores, &worker, &stop, chores::Janitor);
    spawn(&mut chores, &worker, &stop, chores::Schedule);
    spawn(&mut chores, &worker, &stop, chores::OutboxSpace);
    spawn(&mut chores, &worker, &stop, chores::Compaction);
    spawn(&mut chores, &worker, &stop, chores::WaitingEvents);
    spawn(&mut chores, &worker, &stop, wiring::Wiring);
    lanes.spawn(lanes::serve(worker.clone(), stop.clone()));

    // A task ends early only by panicking. A process that exits gets restarted; one that limps does not.
    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        Some(ended) = lanes.join_next() => ended??,
        Some(ended) = roster.join_next() => ended?,
        Some(ended) = chores.join_next() => ended?,
    }
    tracing::info!("draining");
    worker.health.hold("shutdown", "draining");
    // Each chore is a series of transactions that another worker can take up.
    drop(chores);
    let drain = async {
        lanes.join_all().await;
        roster.shutdown().await;
        worker.sign_off().await;
    };
    if tokio::time::timeout(DRAIN_DEADLINE, drain).await.is_err() {
        tracing::warn!(
            "stopped before the drain ended; the next owner of each lane takes it from here"
        );
    }
    Ok(())
}

/// Waits for PostgreSQL, and readies the schema, and stores the settings that others follow.
async fn start(worker: &Worker) -> anyhow::Result<()> {
    let (ledger, config) = (&worker.backend.ledger, &worker.backend.config);
    let prepare = async || {
        end_abandoned_compactions(&worker.backend).await;
        let mut state = bounded(ledger.schema_state()).await?;
        if state == SchemaState::Older && config.migrate {
            ledger.migrate().await?;
            state = ledger.schema_state().await?;
        }
        if let Err(error) = state.check() {
            return Ok::<_, Fault>(Err(error));
        }
        let mut tx = ledger.write().await?;
        tx.namespace().store_rules(config.rules()).await?;
        for (name, settings) in &config.lanes {
            if !tx.added_lanes().store_settings(name, settings).await? {
                return Ok(Err(anyhow::anyhow!(
                    "bad setting lanes.{name}: that lane exists with another kind; choose another name"
                )));
            }
        }
        tx.commit().await.map(Ok)
    };
    let mut backoff = Backoff::default();
    loop {
        match prepare().await {
            Ok(is_usable) => return is_usable,
            Err(fault) => worker.health.report(STARTUP, &fault),
        }
        backoff.pause().await;
    }
}

fn spawn(set: &mut JoinSet<()>, worker: &Arc<Worker>, stop: &CancellationToken, task: impl Task) {
    let (worker, stop) = (worker.clone(), stop.clone());
    worker.health.hold(task.name(), "starting");
    set.spawn(async move { keep_running(&worker, &stop, &task).await });
}

async fn keep_running(worker: &Worker, stop: &CancellationToken, task: &impl Task) {
    let mut backoff = Backoff::default();
    while !stop.is_cancelled() {
        if let Err(fault) = task.session(worker, stop).await {
            worker.health.report(task.name(), &fault);
            stop.run_until_cancelled(backoff.pause()).await;
        }
    }
}
