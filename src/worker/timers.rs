//! Ticks, and the timers that follow them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio_util::sync::CancellationToken;

use super::{Task, Worker};
use crate::backend::{Backend, bounded};
use crate::broker::{Names, Outgoing};
use crate::fault::{Fault, Result, Server};
use crate::housekeeping::cleanup::Cleaner;
use crate::housekeeping::timeouts::time_out_commands;
use crate::ledger::Clock;
use crate::outbox::Draft;
use crate::telemetry;

const LONGEST_TICK: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(1);
/// While a cleanup or a timeout waits only for a tick.
const QUICK_POLL: Duration = Duration::from_millis(150);
/// Runs reported as stalled in one transaction.
const STALL_BATCH: i64 = 50;

/// Sends ticks, closes the runs that cleanups wait for, times commands out, and reports stalls.
pub struct Timers;

impl Task for Timers {
    fn name(&self) -> &str {
        "timers"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        let backend = &worker.backend;
        let flows = &backend.config.flows;
        let shortest_timer = flows.stall_after.min(flows.expire_after).min(flows.finish_grace);
        let period = (shortest_timer.0 / 4).clamp(QUICK_POLL, LONGEST_TICK);
        let mut stalls_checked = DateTime::<Utc>::MIN_UTC;
        // A tick that was claimed before the queues exist would be lost, and its successor 5 s late.
        worker.declare().await?;
        loop {
            let clock = tick(worker, period).await?;
            telemetry::server_health(Server::Postgres, None);
            let mut has_more = false;
            if clock.has_cleanups {
                has_more = bounded(Cleaner::all(backend).close()).await?;
                worker.wake_janitor.notify_one();
            }
            if clock.commands_wait_for.is_some() {
                has_more |= bounded(time_out_commands(backend)).await?;
            }
            if clock.passed > stalls_checked {
                if bounded(report_stalls(backend)).await? {
                    has_more = true;
                } else {
                    stalls_checked = clock.passed;
                }
            }
            // An alarm lasts between ticks too.
            if worker.ticks.link().is_blocked().await {
                worker.health.report(self.name(), &Fault::alarm());
            } else {
                worker.health.clear(self.name());
            }
            if !has_more {
                let pause = if clock.cleanups_wait_for.or(clock.commands_wait_for).is_some()
                    || period < POLL
                {
                    QUICK_POLL
                } else {
                    POLL
                };
                let _ = tokio::time::timeout(pause, worker.wake_timers.notified()).await;
            }
        }
    }
}

/// Sends the ticks that are due. The commands lane needs one only while a command is overdue.
async fn tick(worker: &Worker, period: Duration) -> Result<Clock> {
    let claim = async {
        let mut tx = worker.backend.ledger.write().await?;
        let clock = tx.ticks().clock(worker.backend.config.flows.finish_grace).await?;
        let ticks = tx.ticks().claim(&clock, period, QUICK_POLL).await?;
        tx.commit().await.map(|()| (clock, ticks))
    };
    let (clock, ticks) = bounded(claim).await?;
    let exchanges: Vec<_> = ticks.iter().map(|(lane, _)| Names::tick(lane)).collect();
    let messages = ticks.iter().map(|(_, at)| Outgoing::tick(*at));
    if !ticks.is_empty() {
        // A full queue may refuse one. Then its backlog has not passed, and another tick follows.
        let sent =
            worker.ticks.send(exchanges.iter().map(String::as_str).zip(messages).collect()).await;
        sent.inspect_err(|_| worker.rewire.notify_one())?;
    }
    Ok(clock)
}

/// True if there may be more to report.
async fn report_stalls(backend: &Backend) -> Result<bool> {
    let mut tx = backend.ledger.write().await?;
    let idle = tx.runs().stalling(&backend.config.flows, STALL_BATCH).await?;
    // Finding the gaps can take a while, so it is done before the runs are locked.
    let mut reports = Vec::new();
    for run in &idle {
        reports.push((run.name.key(), run.active_at, tx.runs().missing(run).await?));
    }
    if reports.is_empty() {
        return tx.commit().await.map(|()| false);
    }
    let keys: Vec<_> = reports.iter().map(|report| report.0).collect();
    let mut runs = tx.runs().lock_existing(&keys).await?;
    let mut events = Vec::new();
    for (key, idle_since, missing) in reports {
        let is_closed = runs.is_closed(key);
        let still_idle = runs
            .get_mut(key)
            .filter(|run| run.active_at == idle_since && run.completed_at.is_none());
        if let Some(event) = still_idle.and_then(|run| run.stall(missing, tx.now()))
            && !is_closed
        {
            events.push(event);
        }
    }
    tx.runs().save(&runs).await?;
    Draft::of(events).commit(backend, tx, None).await?;
    Ok(true)
}
