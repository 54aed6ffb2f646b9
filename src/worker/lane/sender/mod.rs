//! Sends a lane's outbox in order, a round of batches at a time, and deletes what is confirmed.

mod confirms;
mod handed;
mod overlap;
mod retries;
mod round;

use std::time::{Duration, Instant};

pub use handed::{ToSender, hand_off};

use self::handed::{Handed, ROUND_BYTES};
use super::checkpoint::Progress;
use super::parking::Parking;
use crate::backend::bounded;
use crate::broker::LaneOutlet;
use crate::fault::{Fault, Result};
use crate::ledger::broker_queues::Witnesses;
use crate::ledger::lanes::{Checkpoint, Ownership, Trouble};
use crate::ledger::outbox::Batch;
use crate::worker::{Worker, witnesses};

/// Once the intakes have stopped, what takes longer than this to send is left to the next owner.
const LONGEST_DRAIN: Duration = Duration::from_secs(2);
/// Well under the least `consumer_timeout` that a broker can have, which is a minute.
const RENEW_EVERY: Duration = Duration::from_secs(20);
/// Receipts count again when nothing is parked, and nothing has been refused for this long.
const CALM_AFTER: Duration = Duration::from_secs(30);

pub struct Sender<'a> {
    worker: &'a Worker,
    ownership: &'a Ownership,
    outlet: LaneOutlet<'a>,
    progress: Progress<'a>,
    parking: Parking,
    handed: Handed,
    shared_witnesses: Witnesses,
    refused_at: Instant,
    renewed_at: Instant,
    /// When to compare `parking` with PostgreSQL next.
    review_at: Option<Instant>,
    /// A failure of PostgreSQL that ends the term once every confirm is in.
    fault_put_aside: Option<Fault>,
}

impl<'a> Sender<'a> {
    pub fn new(
        worker: &'a Worker,
        ownership: &'a Ownership,
        outlet: LaneOutlet<'a>,
        handed: Handed,
        checkpoint: Checkpoint,
        shared_witnesses: Witnesses,
    ) -> Self {
        let now = Instant::now();
        Self {
            progress: Progress::new(&worker.backend, ownership, checkpoint),
            parking: Parking::default(),
            handed,
            refused_at: now,
            renewed_at: now,
            review_at: Some(now),
            fault_put_aside: None,
            worker,
            ownership,
            outlet,
            shared_witnesses,
        }
    }

    /// Runs until the intakes have stopped and their batches are sent.
    pub async fn run(&mut self) -> Result<()> {
        let (mut roster, mut stopped_at) = (self.worker.roster.subscribe(), None);
        loop {
            self.retry_parked().await?;
            self.keep_up().await?;
            self.handed.release_through(self.progress.now.sent);
            self.handed.set_stuck(self.parking.is_full());
            let has_stopped = self.handed.have_intakes_stopped();
            if has_stopped && stopped_at.get_or_insert_with(Instant::now).elapsed() > LONGEST_DRAIN
            {
                return Ok(());
            }
            let round = self.next_round().await?;
            if !round.is_empty() {
                self.send(round).await?;
                continue;
            }
            if has_stopped {
                return Ok(());
            }
            self.progress.save().await?;
            let retry_at = self.parking.next_due().unwrap_or_else(|| Instant::now() + RENEW_EVERY);
            tokio::select! {
                () = self.handed.receive() => {}
                _ = roster.changed() => {}
                () = tokio::time::sleep_until(retry_at.into()) => {}
                fault = self.outlet.lost() => return Err(fault),
            }
        }
    }

    /// Ends the term. It is clean if `run` returned without a fault.
    pub async fn end(mut self, is_clean: bool) -> Result<()> {
        let link = self.outlet.link();
        if link.was_closed_by_broker() {
            self.progress.note(Trouble::ClosedByBroker);
        }
        if !is_clean {
            if self.progress.has_unsaved_trouble() {
                // PostgreSQL may be away. Without their queue, nobody can trust the receipts either.
                let delete = link.delete_queue(self.outlet.queue());
                let _ = tokio::time::timeout(Duration::from_millis(200), delete).await;
            }
            link.cut();
        }
        self.progress.end(is_clean).await?;
        link.close().await;
        Ok(())
    }

    /// The next batches in order. Those that are not in memory are read back.
    async fn next_round(&mut self) -> Result<Vec<Batch>> {
        if self.parking.is_full() {
            return Ok(Vec::new());
        }
        let (lane, mut position) = (&self.ownership.lane, self.progress.now.sent);
        let is_at_hand = self.handed.next_after(position).is_some();
        let first_in_memory = self.handed.ready.front().map(|batch| batch.position);
        let has_more = first_in_memory.is_some()
            || self.worker.roster.borrow().lane(lane).is_some_and(|lane| lane.written > position);
        if has_more && !is_at_hand {
            let ledger = &self.worker.backend.ledger;
            let read = async {
                ledger.read().await?.outbox().batches_after(lane, position, ROUND_BYTES).await
            };
            for batch in bounded(read).await?.into_iter().rev() {
                if first_in_memory.is_none_or(|first| batch.position < first) {
                    self.handed.ready.push_front(batch);
                }
            }
            // A restored outbox may lack batches that were sent while the backup began.
            position = self.handed.ready.front().map_or(position, |first| first.position - 1);
        }
        Ok(self.handed.take_round(position))
    }

    /// What must be done now and then, while nothing is unconfirmed.
    async fn keep_up(&mut self) -> Result<()> {
        self.outlet.check()?;
        if self.parking.is_empty() && self.refused_at.elapsed() > CALM_AFTER {
            self.progress.clear(Trouble::Refused);
        }
        if self.renewed_at.elapsed() > RENEW_EVERY {
            self.progress.save().await?;
            self.outlet.renew().await?;
            self.renewed_at = Instant::now();
        }
        if self.worker.roster.borrow().witnesses.planted_at > self.shared_witnesses.planted_at {
            self.adopt_witnesses().await?;
        }
        Ok(())
    }

    /// The same checkpoint says that all so far is confirmed, so they are older than what is not.
    async fn adopt_witnesses(&mut self) -> Result<()> {
        let backend = &self.worker.backend;
        self.shared_witnesses = self.worker.roster.borrow().witnesses.clone();
        let queues = witnesses::for_sender(
            backend,
            self.outlet.link(),
            &self.shared_witnesses,
            &self.progress.now.witnesses,
        )
        .await?;
        let adopt = async {
            let mut tx = backend.ledger.write().await?;
            tx.broker_queues().adopt(&queues).await?;
            self.progress.now.witnesses = queues;
            self.progress.commit(tx).await
        };
        bounded(adopt).await?;
        self.worker.wake_keeper.notify_one();
        Ok(())
    }
}
