//! Moves what version 1 left in its holding queues into the outbox, once, before a lane admits more.
//!
//! A held message carries the stamp of the transaction that admitted it. If that committed, the
//! message must go out. If it did not, its input comes again.

use std::time::{Duration, SystemTime};

use uuid::Uuid;

use super::Owner;
use super::subscription::{LastRead, Seen, Subscription};
use crate::admission::{self, Input};
use crate::backend::bounded;
use crate::broker::{Delivery, Route};
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::upgrade::HoldingQueue;
use crate::message::{Origin, Reason, Refusal};
use crate::outbox::{Entry, Output};

/// What version 1 used, so that what it handed back comes in order.
const PREFETCH: u16 = 2000;
const SILENCE: Duration = Duration::from_millis(300);

pub async fn empty_holding_queues(owner: &Owner<'_>) -> Result<()> {
    let (ledger, lane) = (&owner.worker.backend.ledger, &owner.ownership.lane);
    for queue in
        bounded(async { ledger.read().await?.upgrade().holding_queues(lane).await }).await?
    {
        while !is_empty(owner, &queue).await? {
            if owner.ending.is_cancelled() {
                return Ok(());
            }
            move_messages(owner, &queue).await?;
        }
        let record = async {
            let mut tx = ledger.write().await?;
            tx.upgrade().holding_queue_emptied(&queue.name).await?;
            tx.commit().await
        };
        bounded(record).await?;
        tracing::info!(queue = queue.name, "emptied a holding queue of the last version");
    }
    Ok(())
}

async fn is_empty(owner: &Owner<'_>, queue: &HoldingQueue) -> Result<bool> {
    let backend = &owner.worker.backend;
    let (link, name) = (backend.inspector.get().await?, backend.broker.names.of(&queue.name));
    if super::subscription::wait_until_alone(&link, &name).await?.is_none() {
        bounded(owner.worker.record_lost_queue(&name)).await?;
    }
    Ok(link.count_surely(&name).await? == 0)
}

async fn move_messages(owner: &Owner<'_>, queue: &HoldingQueue) -> Result<()> {
    let (backend, last_read) = (&owner.worker.backend, LastRead::default());
    let opened = Subscription::open(owner, &queue.name, PREFETCH, &last_read).await?;
    let Some((subscription, mut inbox, mut unacknowledged)) = opened else { return Ok(()) };
    while !owner.ending.is_cancelled()
        && let Ok(batch) = tokio::time::timeout(SILENCE, inbox.next_batch(1000)).await
    {
        let (batch, _charge) = batch?;
        let seen: Vec<_> = batch.iter().map(Seen::of).collect();
        let transaction = async {
            let mut tx = backend.ledger.write().await?;
            let (outputs, letters) = sort(owner, &mut tx, queue, &batch).await?;
            let mut judged = admission::judge(backend, &mut tx, &letters).await?;
            for output in outputs {
                judged.draft.add(output);
            }
            let recorded = subscription.record(&mut tx, &unacknowledged, &seen).await?;
            // The sender reads them back, at its own pace.
            judged.commit(backend, tx, Some(owner.ownership), SystemTime::now()).await?;
            Ok(recorded)
        };
        let taken;
        (unacknowledged, taken) = bounded(transaction).await?;
        subscription.acknowledge(&taken).await?;
    }
    subscription.close().await;
    Ok(())
}

/// The messages to send, and those that an operator must decide on.
async fn sort<'a>(
    owner: &Owner<'a>,
    tx: &mut Tx,
    queue: &HoldingQueue,
    batch: &'a [Delivery],
) -> Result<(Vec<Output<'a>>, Vec<Input>)> {
    let stamp = |delivery: &Delivery| delivery.envelope.batch()?.parse::<Uuid>().ok();
    let committed =
        tx.upgrade().committed_stamps(&Vec::from_iter(batch.iter().filter_map(stamp))).await?;
    // A stamp begins with its time in milliseconds.
    let is_on_record =
        |stamp: Uuid| (stamp.as_u128() >> 80) as i64 > queue.horizon.timestamp_millis();
    let (mut outputs, mut letters) = (Vec::new(), Vec::new());
    for delivery @ Delivery { envelope, .. } in batch {
        let route = if queue.name == "hold.returns" { Route::Return } else { Route::Exact };
        let run = Origin::of(&envelope.readable_body()).run.map(|run| run.key());
        let entry = Entry::new(route, run, envelope.release());
        match (stamp(delivery), admission::own_event(envelope)) {
            (Some(stamp), Some(event)) if committed.contains(&stamp) && route == Route::Exact => {
                outputs.push(Output::EventAgain(event.into(), entry.message));
            }
            (Some(stamp), _) if committed.contains(&stamp) => {
                outputs.push(Output::Message(&owner.ownership.lane, entry));
            }
            (Some(stamp), _) if is_on_record(stamp) => {}
            _ => {
                let cause =
                    "it was held before the upgrade, and nothing says whether it was admitted";
                let (refusal, config) =
                    (Refusal::new(Reason::Ambiguous, cause), &owner.worker.backend.config);
                letters.push(Input::undelivered(entry, refusal, &owner.ownership.lane, config));
            }
        }
    }
    Ok((outputs, letters))
}
