//! Ticks, the timers that follow them, and probes of the servers.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tokio_util::sync::CancellationToken;

use super::cleanup::Cleaner;
use super::{Gate, STEP_TIMEOUT, Task};
use crate::broker::{Names, Outgoing};
use crate::fault::{Result, Server};
use crate::ledger::{Clock, SETTLE};
use crate::telemetry;

const LONGEST_TICK: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(1);
const PROBE_EVERY: Duration = Duration::from_secs(5);
/// Runs reported as stalled in one transaction.
const STALL_BATCH: i64 = 50;

/// Sends ticks, closes the runs that cleanups wait for, and reports stalls.
pub struct Timers;

impl Task for Timers {
    fn name(&self) -> &'static str {
        "timers"
    }

    async fn session(&self, gate: &Gate, _: &CancellationToken) -> Result<()> {
        let flows = &gate.config.flows;
        let period = (flows.stall_after.0.min(flows.expire_after.0) / 4).min(LONGEST_TICK);
        let mut stalls_checked = DateTime::<Utc>::MIN_UTC;
        loop {
            let clock = Server::Postgres.within(STEP_TIMEOUT, tick(gate, period)).await?;
            telemetry::server_health(Server::Postgres, None);
            let mut has_more = false;
            if clock.pending {
                has_more =
                    Server::Postgres.within(STEP_TIMEOUT, Cleaner::all(gate).close()).await?;
                gate.wake_janitor.notify_one();
            }
            if clock.passed > stalls_checked {
                match Server::Postgres.within(STEP_TIMEOUT, report_stalls(gate)).await? {
                    true => has_more = true,
                    false => stalls_checked = clock.passed,
                }
            }
            gate.refuse_hazards()?;
            gate.health.clear(self.name());
            if !has_more {
                let pause = if clock.urgent || period < POLL { SETTLE / 3 } else { POLL };
                let _ = tokio::time::timeout(pause, gate.wake_timers.notified()).await;
            }
        }
    }
}

async fn tick(gate: &Gate, period: Duration) -> Result<Clock> {
    let mut tx = gate.ledger.write().await?;
    let clock = tx.advance_clock().await?;
    // A tick that was claimed before the queues exist would be lost, and its successor 5 s late.
    let may_send = tx.was_declared().await?;
    let tick = if may_send {
        tx.claim_tick(if clock.urgent { Duration::ZERO } else { period }).await?
    } else {
        None
    };
    tx.commit().await?;
    if let Some(tick) = tick {
        let body = serde_json::json!(tick).to_string().into_bytes();
        gate.bulk.send(Names::TICK, vec![Outgoing::json("flowgate.tick", body)], None).await?;
    }
    Ok(clock)
}

/// Runs beside a batch. If that is slow or blocked, keeps ticks that other workers admit from
/// passing for the time at which its messages came.
pub async fn hold_back_ticks(gate: &Gate, received: Instant) -> Infallible {
    tokio::time::sleep_until((received + SETTLE * 2 / 3).into()).await;
    loop {
        let report = async {
            let mut tx = gate.ledger.write().await?;
            tx.report_lag(received.elapsed()).await?;
            tx.commit().await
        };
        // Without PostgreSQL the batch fails too, and says so.
        let _ = Server::Postgres.within(STEP_TIMEOUT, report).await;
        tokio::time::sleep(SETTLE).await;
    }
}

/// True if there may be more to report.
async fn report_stalls(gate: &Gate) -> Result<bool> {
    let mut tx = gate.ledger.write().await?;
    let idle = tx.stalling_runs(gate.config.flows.stall_after, STALL_BATCH).await?;
    // Finding the gaps can take a while, so it is done before the runs are locked.
    let mut reports = Vec::new();
    for run in &idle {
        reports.push((run.name.key(), run.active_at, tx.missing(run).await?));
    }
    tx.commit().await?;
    if reports.is_empty() {
        return Ok(false);
    }
    let mut handoff = gate.begin(Some(&gate.bulk)).await?;
    let keys: Vec<_> = reports.iter().map(|report| report.0).collect();
    let mut runs = handoff.tx.lock_existing_runs(&keys, handoff.now).await?;
    let mut events = Vec::new();
    for (key, idle_since, missing) in reports {
        let is_closed = runs.is_closed(key);
        let still_idle =
            runs.get_mut(key).filter(|run| run.stalled_at.is_none() && run.active_at == idle_since);
        events.extend(still_idle.map(|run| run.stall(missing, handoff.now)).filter(|_| !is_closed));
    }
    handoff.tx.save_runs(&runs).await?;
    handoff.commit_with(&events).await?;
    Ok(true)
}

/// Keeps an idle worker's knowledge of Redis and of the broker's policies fresh.
pub struct Probes;

impl Task for Probes {
    fn name(&self) -> &'static str {
        "probes"
    }

    async fn session(&self, gate: &Gate, _: &CancellationToken) -> Result<()> {
        gate.health.clear(self.name());
        loop {
            // The cache reports its own health, and the worker is ready without it.
            let _ = gate.cache.probe().await;
            tokio::time::sleep(PROBE_EVERY).await;
            gate.check_policies(false).await;
        }
    }
}
