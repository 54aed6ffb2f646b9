//! Keeps a worker's picture of the lanes fresh, reports that it is alive, and asks for its share.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Task, Worker, balance};
use crate::config::Config;
use crate::fault::{Result, Server};
use crate::ledger::broker_queues::Witnesses;
use crate::ledger::lanes::{AbleWorker, LaneState, WORKER_SILENCE, WorkerId};
use crate::message::LaneName;

/// How soon a dead owner, or a batch that another process wrote, is noticed.
const READ_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Each step is a few small rows, so a longer wait means a dead connection.
const PATIENCE: Duration = Duration::from_secs(5);

/// The lanes and the workers, as they were a moment ago.
#[derive(Debug, Default)]
pub struct Roster {
    /// In the order of their names.
    lanes: Vec<LaneState>,
    workers: Vec<AbleWorker>,
    pub witnesses: Witnesses,
    pub has_waiting_events: bool,
}

impl Roster {
    pub fn lane(&self, name: &LaneName) -> Option<&LaneState> {
        Some(&self.lanes[self.lanes.binary_search_by(|lane| lane.name.cmp(name)).ok()?])
    }

    /// The lanes and partitions that a worker with these settings takes part in.
    pub fn served(&self, config: &Config) -> impl Iterator<Item = &LaneState> {
        self.lanes.iter().filter(|lane| config.serves(&lane.name) && !lane.is_drained)
    }

    /// Whether this is a lane by which a worker watches its owner.
    pub fn stands_for_owner(&self, lane: &LaneState, watcher: &Worker) -> bool {
        let first = || self.served(&watcher.backend.config).find(|other| other.owner == lane.owner);
        lane.name.is_built_in() || first().is_some_and(|first| first.name == lane.name)
    }

    /// Whether a vacant lane falls to this worker. The able workers take a lane's partitions in turn.
    pub fn is_first_choice(&self, lane: &LaneState, me: WorkerId) -> bool {
        let others = self.able_for(lane.name.whole()).filter(|&id| Some(id) != lane.owner);
        match (lane.name.partition(), Vec::from_iter(others)) {
            (Some(number), able) if lane.heir != Some(me) && !able.is_empty() => {
                able[usize::from(number) % able.len()] == me
            }
            _ => true,
        }
    }

    /// The workers that have a lane among those that their settings add.
    fn able_for(&self, lane: &str) -> impl Iterator<Item = WorkerId> {
        let able =
            self.workers.iter().filter(move |worker| worker.lanes.iter().any(|name| name == lane));
        able.map(|worker| worker.id)
    }
}

/// Workers that were found gone from a lane, and still count as alive by their reports.
#[derive(Default)]
pub struct Suspects(Mutex<HashMap<WorkerId, Instant>>);

impl Suspects {
    pub fn add(&self, worker: WorkerId) {
        let mut suspects = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        suspects.retain(|_, since| since.elapsed() < WORKER_SILENCE);
        suspects.insert(worker, Instant::now());
    }

    pub fn contains(&self, worker: WorkerId) -> bool {
        let suspects = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        suspects.get(&worker).is_some_and(|since| since.elapsed() < WORKER_SILENCE)
    }
}

pub struct Watcher;

impl Task for Watcher {
    fn name(&self) -> &str {
        "roster"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        let mut report_at = Instant::now();
        loop {
            if Instant::now() >= report_at {
                Server::Postgres.within(PATIENCE, report(worker)).await?;
                worker.health.clear(self.name());
                report_at = Instant::now() + REPORT_EVERY;
            }
            Server::Postgres.within(PATIENCE, read(worker)).await?;
            let _ =
                tokio::time::timeout(READ_EVERY, worker.backend.outbox_written.notified()).await;
        }
    }
}

async fn report(worker: &Worker) -> Result<()> {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".to_owned());
    let mut tx = worker.backend.ledger.write().await?;
    let name = format!("{host}:{}", std::process::id());
    tx.workers()
        .report(worker.id, &name, &worker.health.faults(), &worker.backend.config.rules())
        .await?;
    tx.commit().await
}

async fn read(worker: &Worker) -> Result<()> {
    let mut tx = worker.backend.ledger.write().await?;
    let config = &worker.backend.config;
    let mut roster = Roster {
        lanes: tx.lanes().list().await?,
        witnesses: tx.broker_queues().witnesses().await?,
        ..Roster::default()
    };
    if !config.lanes.is_empty() {
        roster.workers = tx.workers().able().await?;
    }
    roster.has_waiting_events = tx.waiting_events().any().await?;
    // A worker that is not ready could not do a lane's work.
    if worker.health.problems().is_empty() {
        let served = Vec::from_iter(roster.served(config));
        let wanted = balance::to_ask(worker.id, &served, |lane| roster.able_for(lane).count());
        if !wanted.is_empty() {
            tx.lanes().ask_for(&wanted, worker.id).await?;
        }
    }
    tx.commit().await?;
    worker.roster.send_replace(roster);
    Ok(())
}
