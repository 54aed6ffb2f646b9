//! A subscription to an input queue that hands over each message once, however often it is delivered.
//!
//! What was committed but not acknowledged comes again, first and in order, from a batch boundary.
//! Each transaction therefore records the batches that the broker may not know to be done, and a
//! new subscription skips a redelivered prefix that matches them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Owner;
use crate::backend::bounded;
use crate::broker::{Acks, Delivery, Inbox, Link, QueueState};
use crate::fault::{Fault, Result};
use crate::ledger::Tx;
use crate::ledger::unacknowledged::{AdmittedBatch, Unacknowledged};
use crate::message::{Fingerprint, digest};
use crate::outbox::Draft;

/// Redeliveries come all at once, so after this silence there are no more.
const REDELIVERY_PATIENCE: Duration = Duration::from_secs(10);
/// Even a queue that looked empty is given this long to redeliver.
const EMPTY_PATIENCE: Duration = Duration::from_millis(500);
/// How long another consumer may stay on the queue before that is reported.
const CONSUMER_PATIENCE: Duration = Duration::from_secs(5);
/// Under load the next batch prunes the record. After this long without one, a transaction of its own does.
const PRUNE_AFTER: Duration = Duration::from_millis(20);

/// The id of the last batch whose acknowledgement the broker has read. It outlives a term, since
/// PostgreSQL may go away before it is told.
pub type LastRead = watch::Sender<u64>;

/// The acknowledging side of a subscription.
pub struct Subscription<'a> {
    /// After the namespace.
    queue: &'a str,
    acks: Acks,
    prefetch: u16,
    last_acknowledged: watch::Sender<u64>,
    last_read: &'a LastRead,
}

/// What a transaction records of a batch, with the tag that acknowledges it.
pub struct Taken {
    batch: AdmittedBatch,
    last_tag: u64,
}

/// What is kept of a delivery once it has been read.
#[derive(Clone, Copy)]
pub struct Seen {
    tag: u64,
    fingerprint: Fingerprint,
    redelivered: bool,
    /// Only a plain message without an id has this: whether a recent one was just like it.
    has_twin: Option<bool>,
}

impl Seen {
    pub fn of(delivery: &Delivery) -> Self {
        let Delivery { tag, redelivered, envelope, .. } = delivery;
        Self {
            tag: *tag,
            fingerprint: envelope.fingerprint(),
            redelivered: *redelivered,
            has_twin: None,
        }
    }
}

/// The last few thousand messages that had no id. No rule could tell two equal ones apart, so
/// taking a new one for a redelivery would lose it.
#[derive(Default)]
pub struct RecentWithoutId {
    newer: HashSet<Fingerprint>,
    older: HashSet<Fingerprint>,
}

impl RecentWithoutId {
    const KEPT: usize = 2000;

    pub fn note(&mut self, seen: &mut Seen) {
        if self.newer.len() == Self::KEPT {
            self.older = std::mem::take(&mut self.newer);
        }
        seen.has_twin =
            Some(!self.newer.insert(seen.fingerprint) || self.older.contains(&seen.fingerprint));
    }
}

fn fingerprint_of_all(deliveries: &[Seen]) -> Fingerprint {
    let all: Vec<u8> = deliveries.iter().flat_map(|seen| *seen.fingerprint.as_bytes()).collect();
    Fingerprint(digest(&[&all]))
}

impl<'a> Subscription<'a> {
    /// Subscribes once no other consumer is left, and skips what has been admitted before.
    /// `None` if the queue does not exist.
    pub async fn open(
        owner: &Owner<'_>,
        queue: &'a str,
        prefetch: u16,
        last_read: &'a LastRead,
    ) -> Result<Option<(Self, Inbox, Unacknowledged)>> {
        let backend = &owner.worker.backend;
        let name = backend.broker.names.of(queue);
        let mut mismatches = 0;
        loop {
            let link = backend.broker.connect(queue).await?;
            let state = wait_until_alone(&link, &name).await?;
            // The link was open before this check, so it dies if this worker freezes and is replaced.
            let load = async {
                let mut tx = backend.ledger.write().await?;
                tx.lanes().lock(owner.ownership).await?.ok_or(Fault::LaneLost)?;
                let list = tx.unacknowledged().load(queue).await?;
                tx.commit().await.map(|()| list)
            };
            let stored = bounded(load).await?;
            let Some(state) = state else { return Ok(None) };
            let (mut inbox, acks) = link.subscribe(&name, prefetch).await?;
            let last_acknowledged = watch::Sender::default();
            let subscription = Self { queue, acks, prefetch, last_acknowledged, last_read };

            let mut list = stored.clone();
            let patience =
                if state.is_surely_empty() { EMPTY_PATIENCE } else { REDELIVERY_PATIENCE };
            subscription.prune(&mut list);
            if !subscription.skip_admitted(&mut inbox, &mut list, mismatches, patience).await? {
                // It began like an old batch and went on otherwise. Closing hands it all back, in order.
                mismatches += 1;
                subscription.close().await;
                continue;
            }
            if (list.batches.len(), list.incomplete) != (stored.batches.len(), stored.incomplete) {
                subscription.save(owner, &list).await?;
            }
            return Ok(Some((subscription, inbox, list)));
        }
    }

    /// Leaves in `list` the batches that came again, and acknowledges those. False if deliveries were
    /// taken that turned out to be new. `mismatches` is how often that has happened before.
    async fn skip_admitted(
        &self,
        inbox: &mut Inbox,
        list: &mut Unacknowledged,
        mismatches: usize,
        patience: Duration,
    ) -> Result<bool> {
        // When in doubt, repeat.
        if list.batches.iter().any(|batch| batch.may_have_twin) {
            list.batches.clear();
        }
        if list.batches.is_empty() {
            return Ok(true);
        }
        let first = match tokio::time::timeout(patience, inbox.peek()).await {
            Ok(delivery) => Some(Seen::of(delivery?)).filter(|seen| seen.redelivered),
            Err(_) => None,
        };
        let starts_here = |&index: &usize| {
            first.is_some_and(|first| first.fingerprint == list.batches[index].first_message)
        };
        let start = (0..list.batches.len()).filter(starts_here).nth(mismatches);
        list.batches.drain(..start.unwrap_or(list.batches.len()));

        let mut last = None;
        for batch in &list.batches {
            let mut deliveries = Vec::with_capacity(batch.count);
            while deliveries.len() < batch.count {
                let Ok(delivery) = tokio::time::timeout(REDELIVERY_PATIENCE, inbox.next()).await
                else {
                    return Ok(false);
                };
                match Seen::of(&delivery?) {
                    seen if seen.redelivered => deliveries.push(seen),
                    _ => return Ok(false),
                }
            }
            if fingerprint_of_all(&deliveries) != batch.all_messages {
                return Ok(false);
            }
            last = deliveries.last().map(|seen| Taken { batch: batch.clone(), last_tag: seen.tag });
        }
        if let Some(last) = last {
            self.acknowledge(&last).await?;
        }
        Ok(true)
    }

    /// Adds a batch to the record, in the transaction that admits it. Returns the list as it stands
    /// if that commits.
    pub async fn record(
        &self,
        tx: &mut Tx,
        list: &Unacknowledged,
        deliveries: &[Seen],
    ) -> Result<(Unacknowledged, Taken)> {
        let batch = AdmittedBatch {
            id: fastrand::u64(1..),
            count: deliveries.len(),
            first_message: deliveries[0].fingerprint,
            all_messages: fingerprint_of_all(deliveries),
            may_have_twin: deliveries.iter().all(|seen| seen.has_twin.is_some())
                && deliveries.iter().any(|seen| seen.has_twin == Some(true)),
        };
        let mut list = list.clone();
        list.batches.push(batch.clone());
        list.incomplete &= deliveries.iter().all(|seen| seen.redelivered);
        self.prune(&mut list);
        tx.unacknowledged().save(self.queue, &list).await?;
        Ok((list, Taken { batch, last_tag: deliveries[deliveries.len() - 1].tag }))
    }

    /// Drops the batches that cannot come again, so that an equal new message is not taken for one.
    fn prune(&self, list: &mut Unacknowledged) {
        let last_read = *self.last_read.borrow();
        if let Some(index) = list.batches.iter().position(|batch| batch.id == last_read) {
            list.batches.drain(..=index);
        }
        // The broker never has more than the prefetch out unacknowledged.
        while list.batches.iter().map(|batch| batch.count).sum::<usize>() > self.prefetch.into() {
            list.batches.remove(0);
        }
    }

    pub async fn acknowledge(&self, taken: &Taken) -> Result<()> {
        self.acks.ack(taken.last_tag).await?;
        self.last_acknowledged.send_replace(taken.batch.id);
        Ok(())
    }

    /// Runs beside the batches, and learns which acknowledgements the broker has read.
    pub async fn follow_acknowledgements(&self) -> Fault {
        let mut acknowledged = self.last_acknowledged.subscribe();
        loop {
            let id = *acknowledged.borrow_and_update();
            if id != 0 {
                if let Err(fault) = self.acks.round_trip().await {
                    return fault;
                }
                self.last_read.send_replace(id);
            }
            let _ = acknowledged.changed().await;
        }
    }

    /// Returns when the whole of `list` has been out of date for a moment.
    pub async fn outdated(&self, list: &Unacknowledged) {
        let Some(newest) = list.batches.last() else { return std::future::pending().await };
        let _ = self.last_read.subscribe().wait_for(|id| *id == newest.id).await;
        tokio::time::sleep(PRUNE_AFTER).await;
    }

    pub async fn save(&self, owner: &Owner<'_>, list: &Unacknowledged) -> Result<()> {
        let backend = &owner.worker.backend;
        let save = async {
            let mut tx = backend.ledger.write().await?;
            tx.unacknowledged().save(self.queue, list).await?;
            Draft::default().commit(backend, tx, Some(owner.ownership)).await
        };
        bounded(save).await.map(drop)
    }

    pub fn is_open(&self) -> bool {
        self.acks.link().is_open()
    }

    /// Hands back whatever has not been acknowledged.
    pub async fn close(&self) {
        self.acks.link().close().await;
    }
}

/// Returns the queue's state once it has no consumer, and so has all its messages back.
pub async fn wait_until_alone(link: &Link, queue: &str) -> Result<Option<QueueState>> {
    let started = Instant::now();
    while started.elapsed() < CONSUMER_PATIENCE {
        match link.inspect(queue).await? {
            Some(state) if state.consumers > 0 => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            state => return Ok(state),
        }
    }
    Err(Fault::Busy(format!("waiting for another consumer to leave {queue}")))
}
