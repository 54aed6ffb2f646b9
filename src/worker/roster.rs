//! Keeps a worker's picture of the lanes fresh, reports that it is alive, and asks for its share.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Task, Worker};
use crate::fault::{Result, Server};
use crate::ledger::broker_queues::Witnesses;
use crate::ledger::lanes::{LaneState, WorkerId};
use crate::message::LaneName;

/// How soon a dead owner, or a batch that another process wrote, is noticed.
const READ_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Each step is a few small rows, so a longer wait means a dead connection.
const PATIENCE: Duration = Duration::from_secs(5);

/// The lanes, as they were a moment ago.
#[derive(Debug, Default)]
pub struct Roster {
    lanes: Vec<LaneState>,
    pub witnesses: Witnesses,
}

impl Roster {
    pub fn lane(&self, name: &LaneName) -> Option<&LaneState> {
        self.lanes.iter().find(|lane| lane.name == *name)
    }

    /// The lanes that `me` should ask for: half of what the busiest worker has more.
    fn share_to_ask(&self, me: WorkerId) -> Vec<&LaneState> {
        let mut by_worker: HashMap<WorkerId, Vec<&LaneState>> = HashMap::new();
        for lane in &self.lanes {
            if let Some(worker) = lane.heir.or(lane.owner.filter(|_| lane.is_owner_alive)) {
                by_worker.entry(worker).or_default().push(lane);
            }
        }
        let own = by_worker.remove(&me).map_or(0, |lanes| lanes.len());
        let mut busiest = by_worker.into_values().max_by_key(Vec::len).unwrap_or_default();
        let count = busiest.len().saturating_sub(own) / 2;
        busiest.retain(|lane| lane.heir.is_none());
        busiest.truncate(count);
        busiest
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
    tx.report_worker(worker.id, &name, &worker.health.faults(), &worker.backend.config.rules())
        .await?;
    tx.commit().await
}

async fn read(worker: &Worker) -> Result<()> {
    let mut tx = worker.backend.ledger.write().await?;
    let roster = Roster { lanes: tx.lanes().await?, witnesses: tx.witnesses().await? };
    // A worker that is not ready could not do a lane's work.
    if worker.health.problems().is_empty() {
        for lane in roster.share_to_ask(worker.id) {
            tx.ask_for_lane(lane, worker.id).await?;
        }
    }
    tx.commit().await?;
    worker.roster.send_replace(roster);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::lanes::{Checkpoint, Term};

    fn worker(number: u128) -> WorkerId {
        WorkerId(uuid::Uuid::from_u128(number))
    }

    fn owned_by(owner: u128) -> LaneState {
        LaneState {
            name: LaneName::FLOWS,
            term: Term(1),
            owner: Some(worker(owner)),
            is_owner_alive: true,
            heir: None,
            receipts: None,
            written: 0,
            checkpoint: Checkpoint { sent: 0, trouble: None, witnesses: Vec::new() },
        }
    }

    #[test]
    fn asking_in_turn_spreads_any_number_of_lanes_evenly() {
        for (lanes, workers) in [(2, 1), (2, 2), (2, 5), (7, 3), (64, 6)] {
            let mut roster = Roster { lanes: vec![owned_by(0); lanes], ..Roster::default() };
            for me in (0..workers).cycle().take(60) {
                let asked: Vec<_> =
                    roster.share_to_ask(worker(me)).into_iter().map(std::ptr::from_ref).collect();
                for lane in &mut roster.lanes {
                    if asked.contains(&std::ptr::from_ref(lane)) {
                        *lane = owned_by(me);
                    }
                }
            }
            let share =
                |me| roster.lanes.iter().filter(|lane| lane.owner == Some(worker(me))).count();
            let shares: Vec<_> = (0..workers).map(share).collect();
            assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{shares:?}");
        }
    }

    #[test]
    fn a_lane_that_is_being_handed_over_counts_for_its_heir() {
        let asked = LaneState { heir: Some(worker(1)), ..owned_by(0) };
        let roster = Roster { lanes: vec![owned_by(0), asked], ..Roster::default() };
        assert!(roster.share_to_ask(worker(2)).is_empty());
    }
}
