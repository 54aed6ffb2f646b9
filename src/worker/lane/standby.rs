//! Waits until a lane has no owner.

use std::time::{Duration, Instant};

use crate::broker::DEAD_NODE_PATIENCE;
use crate::fault::{Result, Server};
use crate::ledger::lanes::{LaneState, Ownership};
use crate::message::LaneName;
use crate::worker::Worker;

/// When many partitions are vacant at once, each is left to one worker for this long.
const FIRST_CHOICE: Duration = Duration::from_millis(800);

/// Returns the term that is over. `task` is the lane's name in `/readyz`.
pub async fn wait_until_vacant(worker: &Worker, lane: &LaneName, task: &str) -> Result<Ownership> {
    let (mut roster, mut vacant_since) = (worker.roster.subscribe(), None);
    loop {
        let seen = {
            let roster = roster.borrow_and_update();
            roster.lane(lane).map(|state| {
                let is_worth_a_look =
                    roster.stands_for_owner(state, worker) || !is_owner_at_work(worker, state);
                is_worth_a_look.then(|| (state.clone(), roster.is_first_choice(state, worker.id)))
            })
        };
        match seen {
            Some(Some((state, is_first_choice))) if is_vacant(worker, &state).await? => {
                let vacant_for = vacant_since.get_or_insert_with(Instant::now).elapsed();
                if is_first_choice || vacant_for > FIRST_CHOICE {
                    return Ok(Ownership { lane: state.name, term: state.term });
                }
            }
            Some(_) => {
                vacant_since = None;
                worker.health.clear(task);
            }
            None => {}
        }
        let _ = roster.changed().await;
    }
}

/// An owner that loses one lane says so itself. One that dies loses them all, so one lane stands for the rest.
fn is_owner_at_work(worker: &Worker, lane: &LaneState) -> bool {
    let is_trusted = |owner| owner != worker.id && !worker.suspects.contains(owner);
    lane.is_owner_alive && lane.owner.is_some_and(is_trusted)
}

/// An owner is gone when its consumer is: its channel has then done all that it ever will.
async fn is_vacant(worker: &Worker, lane: &LaneState) -> Result<bool> {
    let inspector = &worker.backend.inspector;
    let link = inspector.get().await?;
    let Some(receipts) = &lane.receipts else {
        return Ok(lane.heir.is_none_or(|heir| heir == worker.id));
    };
    match Server::RabbitMq.within(DEAD_NODE_PATIENCE, link.inspect(receipts)).await {
        Ok(Some(queue)) if queue.consumers > 0 => Ok(false),
        Ok(Some(_)) => {
            if let Some(owner) = lane.owner {
                worker.suspects.add(owner);
            }
            Ok(true)
        }
        // The queue is gone, or its node is. An owner that is alive notices, and says how far it got.
        Ok(None) | Err(_) => {
            if let Err(fault) = Server::RabbitMq.within(DEAD_NODE_PATIENCE, link.ping()).await {
                inspector.discard(&link).await;
                return Err(fault);
            }
            Ok(!lane.is_owner_alive)
        }
    }
}
