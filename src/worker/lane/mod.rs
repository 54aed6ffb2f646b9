//! One lane on one worker: stand by, take it over, admit and send, and let go.

mod checkpoint;
mod intake;
mod parking;
mod sender;
mod standby;
mod subscription;
mod takeover;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::intake::Intake;
use self::sender::{Sender, ToSender, hand_off};
use self::takeover::TakenOver;
use super::{Task, Worker};
use crate::broker::Link;
use crate::fault::{Fault, Result, Server};
use crate::ledger::lanes::{Ownership, Term};
use crate::message::Lane;

/// An owner that has been out of touch with PostgreSQL for this long lets others have the lane.
const OUT_OF_TOUCH: Duration = Duration::from_secs(10);

/// What the parts of one term share.
struct Owner<'a> {
    worker: &'a Worker,
    lane: &'a Lane,
    ownership: &'a Ownership,
    /// Shared by the partitions of a lane.
    admitting: &'a Semaphore,
    /// Asks the intakes to finish the batch in hand, and stop.
    ending: &'a CancellationToken,
    to_sender: ToSender,
}

pub struct LaneTask {
    lane: Lane,
    name: String,
    intakes: Vec<Intake>,
    admitting: Arc<Semaphore>,
}

impl Task for LaneTask {
    fn name(&self) -> &str {
        &self.name
    }

    async fn session(&self, worker: &Worker, stop: &CancellationToken) -> Result<()> {
        let stand_by = async {
            let vacant = standby::wait_until_vacant(worker, &self.lane.name, &self.name).await?;
            worker.declare().await?;
            let link = worker.backend.broker.connect(&format!("send {}", self.lane.name)).await?;
            Result::<_>::Ok((vacant, link))
        };
        let Some((vacant, link)) = stop.run_until_cancelled(stand_by).await.transpose()? else {
            return Ok(());
        };
        let result = tokio::select! {
            result = self.own(worker, &link, &vacant, stop) => result,
            never = self.report_alarms(worker, &link) => match never {},
        };
        for intake in &self.intakes {
            worker.health.clear(intake.name());
        }
        result
    }
}

impl LaneTask {
    pub fn new(lane: Lane, admitting: Arc<Semaphore>) -> Self {
        let intakes = lane.inputs().into_iter().map(Intake::new).collect();
        Self { name: format!("lane {}", lane.name), intakes, lane, admitting }
    }

    async fn own(
        &self,
        worker: &Worker,
        link: &Link,
        vacant: &Ownership,
        stop: &CancellationToken,
    ) -> Result<()> {
        let take_over = takeover::take_over(worker, link, &self.lane, vacant);
        let Some(Some(TakenOver { ownership, outlet, checkpoint, witnesses })) =
            stop.run_until_cancelled(take_over).await.transpose()?
        else {
            // Another worker was quicker. The next roster says so.
            link.close().await;
            stop.run_until_cancelled(worker.roster.subscribe().changed()).await;
            return Ok(());
        };
        worker.health.clear(&self.name);
        let (to_sender, handed) = hand_off();
        let mut sender = Sender::new(worker, &ownership, outlet, handed, checkpoint, witnesses);
        let ending = stop.child_token();
        let owner = Owner {
            worker,
            lane: &self.lane,
            admitting: &self.admitting,
            ownership: &ownership,
            ending: &ending,
            to_sender,
        };

        // If an intake fails, the sender still sends what has been admitted. If it fails, all ends.
        let admit = async { Ok(self.admit(owner).await) };
        let served = tokio::select! {
            served = async { tokio::try_join!(admit, sender.run()) } => served,
            fault = watch_roster(worker, &ownership, vacant.term, &ending) => Err(fault),
        };
        if let Err(fault) = &served {
            worker.health.report(&self.name, fault);
        }
        sender.end(served.is_ok()).await?;
        worker.wake_keeper.notify_one();
        served.and_then(|(admitted, ())| admitted)
    }

    async fn admit(&self, owner: Owner<'_>) -> Result<()> {
        upgrade::empty_holding_queues(&owner).await?;
        try_join_all(self.intakes.iter().map(|intake| intake.run(&owner))).await.map(drop)
    }

    async fn report_alarms(&self, worker: &Worker, link: &Link) -> std::convert::Infallible {
        let (mut roster, mut was_blocked) = (worker.roster.subscribe(), false);
        loop {
            // The roster wakes every lane anyway. A timer for each would keep an idle worker busy.
            let _ = tokio::time::timeout(Duration::from_secs(1), roster.changed()).await;
            if link.is_blocked() {
                worker.health.report(&self.name, &Fault::alarm());
            } else if was_blocked {
                worker.health.clear(&self.name);
            }
            was_blocked = link.is_blocked();
        }
    }
}

/// Begins to end the term when another worker asks for the lane. Returns if it is lost already.
async fn watch_roster(
    worker: &Worker,
    ownership: &Ownership,
    term_before: Term,
    ending: &CancellationToken,
) -> Fault {
    let mut roster = worker.roster.subscribe();
    while tokio::time::timeout(OUT_OF_TOUCH, roster.changed()).await.is_ok() {
        match roster.borrow_and_update().lane(&ownership.lane) {
            // It was read before the takeover.
            Some(lane) if lane.term == term_before => {}
            Some(lane) if lane.term == ownership.term => {
                if lane.heir.is_some() {
                    ending.cancel();
                }
            }
            _ => return Fault::LaneLost,
        }
    }
    Server::Postgres.away(format_args!("no answer in {OUT_OF_TOUCH:?}"))
}
