//! The worker: its tasks, their restarts, and the order in which they stop.
//!
//! A message goes through `intake`, `admit` and `release`, in that order.

pub mod admit;
pub mod cleanup;
pub mod expiry;
mod gate;
mod health;
pub mod input;
mod intake;
mod release;
mod timers;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use gate::{Gate, Handoff, STEP_TIMEOUT};
pub use turn::Turn;

use self::health::STARTUP;
use self::intake::Intake;
use self::release::Releaser;
use crate::broker::Hold;
use crate::fault::{Fault, Result, Server};
use crate::ledger::SchemaState;
use crate::message::Queue;
use crate::retry::Backoff;

/// Leaves 10 s of a pod's 30 s grace period for closing connections.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);
/// Two flow batches with their lag reports, three other intakes, three releasers and three chores.
/// No task ever waits for another's connection. They open only as needed.
pub const CONNECTIONS: u32 = 13;

/// Work that goes on until it is stopped, and starts over after a fault.
trait Task: Send + Sync + 'static {
    /// Its name in `/readyz` and in logs.
    fn name(&self) -> &'static str;

    /// Runs until `stop`, a fault, or a reason of its own to start over.
    fn session(
        &self,
        gate: &Gate,
        stop: &CancellationToken,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Works until `stop`, then drains. Only a schema that it cannot use makes it fail.
pub async fn run(gate: Arc<Gate>, stop: CancellationToken) -> anyhow::Result<()> {
    let Some(started) = stop.run_until_cancelled(start(&gate)).await else { return Ok(()) };
    started?;
    let stop_releasing = CancellationToken::new();
    let (mut admitting, mut releasing, mut chores) =
        (JoinSet::new(), JoinSet::new(), JoinSet::new());
    Queue::ALL
        .into_iter()
        .for_each(|queue| spawn(&mut admitting, &gate, &stop, Intake::new(queue)));
    Hold::ALL
        .into_iter()
        .for_each(|hold| spawn(&mut releasing, &gate, &stop_releasing, Releaser::new(hold)));
    spawn(&mut chores, &gate, &stop, timers::Timers);
    spawn(&mut chores, &gate, &stop, timers::Probes);
    spawn(&mut chores, &gate, &stop, cleanup::Janitor);
    spawn(&mut chores, &gate, &stop, expiry::Schedule);
    gate.health.clear(STARTUP);

    // A task ends early only by panicking. A process that exits gets restarted; one that limps does not.
    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        Some(ended) = admitting.join_next() => ended?,
        Some(ended) = releasing.join_next() => ended?,
        Some(ended) = chores.join_next() => ended?,
    }
    tracing::info!("draining");
    gate.health.hold("shutdown", "draining");
    // Each chore is a series of transactions that another worker can take up.
    drop(chores);
    let drain = async {
        admitting.join_all().await;
        stop_releasing.cancel();
        releasing.join_all().await;
        gate.close().await;
    };
    if tokio::time::timeout(DRAIN_DEADLINE, drain).await.is_err() {
        tracing::warn!("stopped before the drain ended; what was in hand will be delivered again");
    }
    Ok(())
}

/// Waits for PostgreSQL, and readies the schema.
async fn start(gate: &Gate) -> anyhow::Result<()> {
    let prepare = async || {
        let mut state = Server::Postgres.within(STEP_TIMEOUT, gate.ledger.schema_state()).await?;
        if state == SchemaState::Older && gate.config.migrate {
            gate.ledger.migrate().await?;
            state = gate.ledger.schema_state().await?;
        }
        if state == SchemaState::Current {
            let mut tx = gate.ledger.write().await?;
            tx.store_rules(gate.config.rules()).await?;
            tx.commit().await?;
        }
        Ok::<_, Fault>(state)
    };
    let mut backoff = Backoff::default();
    loop {
        match prepare().await {
            Ok(state) => break check_schema(state)?,
            Err(fault) => gate.health.report(STARTUP, &fault),
        }
        backoff.pause().await;
    }
    gate.check_policies(true).await;
    Ok(())
}

/// Says what to do about a schema that is not this program's.
pub fn check_schema(state: SchemaState) -> anyhow::Result<()> {
    match state {
        SchemaState::Current => Ok(()),
        SchemaState::Older => bail!(
            "the namespace's schema is missing or out of date: check the namespace, or run `flowgate migrate`"
        ),
        SchemaState::Newer { found, known } => {
            bail!(
                "the database has schema version {found}, newer than the {known} that this flowgate knows: upgrade flowgate"
            )
        }
    }
}

fn spawn(set: &mut JoinSet<()>, gate: &Arc<Gate>, stop: &CancellationToken, task: impl Task) {
    let (gate, stop) = (gate.clone(), stop.clone());
    gate.health.hold(task.name(), "starting");
    set.spawn(async move {
        let mut backoff = Backoff::default();
        while !stop.is_cancelled() {
            if let Err(fault) = task.session(&gate, &stop).await {
                gate.health.report(task.name(), &fault);
                stop.run_until_cancelled(backoff.pause()).await;
            }
        }
    });
}
