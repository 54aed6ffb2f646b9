//! Takes a lane from an owner that is gone, and settles what that one had sent.
//!
//! 1. Read its receipt queue, which also keeps other successors out.
//! 2. Trust the receipts only if the broker had no trouble. When in doubt, repeat; never lose.
//! 3. Record that, and the new owner, in one transaction. Only then unbind the old queue.

use crate::backend::bounded;
use crate::broker::{DEAD_NODE_PATIENCE, LaneOutlet, Link, OldReceipts, Receipt};
use crate::fault::{Fault, Result, Server};
use crate::ledger::Tx;
use crate::ledger::broker_queues::Witnesses;
use crate::ledger::lanes::{Checkpoint, LaneState, Ownership, Term, Trouble};
use crate::message::Lane;
use crate::outbox::Entry;
use crate::telemetry::{self, Takeover};
use crate::worker::{Worker, witnesses};

pub struct TakenOver<'a> {
    pub ownership: Ownership,
    pub outlet: LaneOutlet<'a>,
    pub checkpoint: Checkpoint,
    /// The shared ones among the checkpoint's witnesses.
    pub witnesses: Witnesses,
}

/// The `x-flowgate-batch` of the batch at a position, when it is sent in a term.
pub fn batch_name(term: Term, position: i64) -> String {
    format!("{:016x}{position:016x}", term.0)
}

/// A consumer may publish an old message to the lane's exchange again, so other terms are ignored.
fn batch_position(term: Term, name: &str) -> Option<i64> {
    i64::from_str_radix(name.strip_prefix(&format!("{:016x}", term.0))?, 16).ok()
}

/// `None` if the owner is there after all, or another worker takes the lane first.
pub async fn take_over<'a>(
    worker: &Worker,
    link: &'a Link,
    lane: &Lane,
    old: &Ownership,
) -> Result<Option<TakenOver<'a>>> {
    let backend = &worker.backend;
    let read_lane = async { backend.ledger.read().await?.lanes().get(old).await };
    let Some(seen) = bounded(read_lane).await? else { return Ok(None) };
    let old_receipts = read_receipts(link, &seen).await?;
    if matches!(old_receipts, Some(OldReceipts::InUse)) {
        return Ok(None);
    }

    // The new consumer must be there before the new owner is on record, or that would look dead.
    let new = Ownership { lane: old.lane.clone(), term: Term(fastrand::i64(1..)) };
    let queue = [backend.broker.names.of(&format!("receipts.{}.{:016x}", new.lane, new.term.0))];
    let list = async {
        let mut tx = backend.ledger.write().await?;
        tx.broker_queues().add(&queue, Some(&new.lane)).await?;
        tx.commit().await
    };
    bounded(list).await?;
    link.declare_sending(lane).await?;
    let mut outlet = link.open_receipts(lane, &queue[0]).await?;
    let shared = witnesses::shared(worker, link).await?;
    let own_witnesses = witnesses::for_sender(backend, link, &shared, &[]).await?;
    let were_intact =
        witnesses::are_intact(&backend.broker, link, &seen.checkpoint.witnesses).await;

    let record = async {
        let mut tx = backend.ledger.write().await?;
        let Some(lane) = tx.lanes().lock(old).await? else {
            tx.broker_queues().adopt(&[&queue[..], &own_witnesses].concat()).await?;
            return tx.commit().await.map(|()| None);
        };
        let were_intact = were_intact && lane.checkpoint.witnesses == seen.checkpoint.witnesses;
        let (sent, outcome) = settle(&mut tx, &lane, old_receipts.as_ref(), were_intact).await?;
        let trouble = match lane.checkpoint.trouble {
            _ if !link.version().keeps_receipts() => Some(Trouble::OldBroker),
            // The queue that refused is likely to be full still.
            Some(Trouble::Refused) => Some(Trouble::Refused),
            _ => None,
        };
        let checkpoint = Checkpoint { sent, trouble, witnesses: own_witnesses.clone() };
        tx.lanes().take(&new, worker.id, &queue[0]).await?;
        tx.lanes().save_checkpoint(&new, &checkpoint).await?;
        tx.broker_queues().adopt(&[&queue[..], &own_witnesses].concat()).await?;
        let listed = tx.broker_queues().list().await?;
        tx.commit().await.map(|()| Some((checkpoint, outcome, listed)))
    };
    let Some((checkpoint, outcome, listed)) = bounded(record).await? else { return Ok(None) };
    telemetry::lane_taken(&new.lane, outcome, &link.version());

    // A receipt queue on a dead node would make the broker refuse everything.
    for other in listed.iter().filter(|other| other.name != queue[0]) {
        if other.receipts_of.as_deref() == Some(new.lane.as_str()) {
            link.unbind_receipts(&new.lane, &other.name).await?;
        }
    }
    outlet.bind().await?;
    worker.wake_keeper.notify_one();
    Ok(Some(TakenOver { ownership: new, outlet, checkpoint, witnesses: shared }))
}

/// `None` if the last term ended cleanly.
async fn read_receipts(link: &Link, lane: &LaneState) -> Result<Option<OldReceipts>> {
    let Some(queue) = &lane.receipts else { return Ok(None) };
    let mut read = std::pin::pin!(link.read_receipts(queue));
    loop {
        match tokio::time::timeout(DEAD_NODE_PATIENCE, &mut read).await {
            Ok(receipts) => return receipts.map(Some),
            // An alarm holds back the marker, which says nothing against the receipts.
            Err(_) if link.is_blocked() => {}
            Err(_) => {
                // Nor does a connection of ours that has gone silent.
                Server::RabbitMq.within(DEAD_NODE_PATIENCE, link.ping()).await?;
                return Ok(Some(OldReceipts::Unreadable));
            }
        }
    }
}

/// Returns the position up to which the lane counts as sent.
async fn settle(
    tx: &mut Tx,
    lane: &LaneState,
    old_receipts: Option<&OldReceipts>,
    were_witnesses_intact: bool,
) -> Result<(i64, Takeover)> {
    let sent = lane.checkpoint.sent;
    let distrust = |why| Ok((sent, Takeover::Distrusted(why)));
    match (old_receipts, lane.checkpoint.trouble) {
        (None, _) => Ok((sent, Takeover::Clean)),
        _ if sent == lane.written => Ok((sent, Takeover::Clean)),
        (_, Some(trouble)) => distrust(trouble.sentence()),
        (Some(OldReceipts::Read { receipts, .. }), None) if were_witnesses_intact => {
            let sent = settle_by_receipt(tx, lane, receipts).await?;
            Ok((sent, Takeover::ByReceipts))
        }
        (Some(OldReceipts::Read { .. }), None) => distrust("a witness is gone or does not answer"),
        (Some(_), None) => distrust("the receipt queue is gone or does not answer"),
    }
}

/// Counts everything up to the last receipt as sent. Its batch keeps the messages after it.
async fn settle_by_receipt(tx: &mut Tx, lane: &LaneState, receipts: &[Receipt]) -> Result<i64> {
    let (sent, old) =
        (lane.checkpoint.sent, Ownership { lane: lane.name.clone(), term: lane.term });
    let position_of = |receipt: &Receipt| batch_position(lane.term, &receipt.batch);
    let unsent =
        receipts.iter().filter_map(position_of).filter(|&at| sent < at && at <= lane.written);
    let Some(position) = unsent.max() else { return Ok(sent) };

    let batch =
        tx.outbox().batches_after(&lane.name, position - 1, 1).await?.pop().ok_or(Fault::Raced)?;
    let (entries, encoded): (Vec<_>, Vec<_>) =
        Entry::decode_all(&batch.messages)?.into_iter().unzip();
    let index_of = |receipt: &Receipt| {
        entries.iter().position(|entry| entry.message.public_id() == receipt.id.as_deref())
    };
    let of_batch = receipts.iter().filter(|receipt| position_of(receipt) == Some(position));
    let taken = of_batch.filter_map(index_of).max().map_or(0, |last| last + 1);
    tx.outbox().list_receipted(&old, position, &encoded[..taken]).await?;
    if taken == encoded.len() {
        return Ok(position);
    }
    tx.outbox().rewrite_batch(&lane.name, position, &encoded[taken..]).await?;
    Ok(position - 1)
}
