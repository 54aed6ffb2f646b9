//! Follows replayed messages out of the outbox, to learn what became of each in the end.
//!
//! One that no queue takes goes to `NS.dead` before the broker confirms it. So once the lanes have
//! sent them all, a tick through that queue comes behind every one that is coming back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::{Fate, Ops, Outcome, Result};
use crate::broker::{Names, Outgoing, Outlet};
use crate::ledger::lanes::LaneState;
use crate::ledger::{Read, Tx};
use crate::message::{LaneKind, LaneName};

/// It stops waiting when nothing has moved for this long.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// A replayed message that has gone into an outbox.
pub(super) struct Replayed {
    pub letter: i64,
    pub public_id: String,
    pub lane: LaneName,
}

/// How a wait stands.
enum Wait {
    Over,
    /// With a figure that changes whenever there is progress.
    GoesOn(i64),
    Hopeless,
}

impl Ops {
    /// Corrects the fates that say `forwarded`. `since` is from before the replay.
    pub(super) async fn follow(
        &self,
        fates: &mut [Fate],
        replayed: &[Replayed],
        since: DateTime<Utc>,
    ) -> Result<()> {
        if replayed.is_empty() {
            return Ok(());
        }
        let has_ended = self.wait_until_sent(replayed).await? && self.wait_for_dead_queue().await?;
        let public_ids: Vec<_> =
            replayed.iter().map(|message| message.public_id.as_str()).collect();
        let mut tx = self.read().await?;
        let mut ends = HashMap::new();
        for public_id in tx.whereabouts().parked_among(&public_ids).await? {
            let detail = "a consumer's queue refuses it for now: see `flowgate outbox`";
            ends.insert(
                public_id,
                Fate::new(0, Outcome::Parked, "refused", Some(detail.to_owned())),
            );
        }
        for returned in tx.whereabouts().returned(&public_ids, since).await? {
            let detail = format!("it came back as letter {}: {}", returned.letter, returned.detail);
            let fate = Fate::new(0, Outcome::DeadLetter, returned.reason.as_str(), Some(detail));
            ends.insert(returned.public_id, Fate { came_back_as: Some(returned.letter), ..fate });
        }
        let by_letter: HashMap<_, _> =
            replayed.iter().map(|message| (message.letter, &message.public_id)).collect();
        for fate in fates {
            let Some(&public_id) = by_letter.get(&fate.id) else { continue };
            if let Some(end) = ends.get(public_id) {
                *fate = Fate { id: fate.id, ..end.clone() };
            } else if !has_ended {
                let detail = "it was put in the outbox, and the workers have yet to see it through";
                *fate = Fate::new(fate.id, Outcome::Queued, fate.reason, Some(detail.to_owned()));
            }
        }
        Ok(())
    }

    async fn wait_until_sent(&self, replayed: &[Replayed]) -> Result<bool> {
        let now = self.read().await?.now();
        let events = |mut tx: Tx<Read>| async move {
            let waiting = tx.whereabouts().events_waiting_since(now).await?;
            Ok(if waiting == 0 { Wait::Over } else { Wait::GoesOn(waiting) })
        };
        let has_events = replayed.iter().any(|message| message.lane == LaneName::FLOWS);
        if has_events && !self.wait_for(events).await? {
            return Ok(false);
        }
        // A return to one queue goes through the commands lane.
        let is_used = |lane: &LaneState| {
            lane.kind == LaneKind::Commands
                || replayed.iter().any(|message| message.lane == lane.name)
        };
        let lanes = self.read().await?.lanes().list().await?.into_iter().filter(is_used);
        let written: &HashMap<_, _> = &lanes.map(|lane| (lane.name, lane.written)).collect();
        let batches = |mut tx: Tx<Read>| async move {
            let mut behind = tx.lanes().list().await?;
            behind.retain(|lane| {
                written.get(&lane.name).is_some_and(|&last| lane.checkpoint.sent < last)
            });
            Ok(if behind.is_empty() {
                Wait::Over
            } else if tx.workers().live().await?.is_empty() {
                Wait::Hopeless
            } else {
                Wait::GoesOn(behind.iter().map(|lane| lane.checkpoint.sent).sum())
            })
        };
        self.wait_for(batches).await
    }

    async fn wait_for_dead_queue(&self) -> Result<bool> {
        if self.config().amqp_url.all().is_empty() {
            return Ok(false);
        }
        let (now, outlet) =
            (self.read().await?.now(), Outlet::new(self.backend.broker.clone(), "replay"));
        let sent = outlet.send(vec![(Names::DEAD, Outgoing::tick(now))]).await;
        outlet.link().close().await;
        let tick = |mut tx: Tx<Read>| async move {
            let (passed, newest_letter) = tx.whereabouts().dead_queue_progress().await?;
            Ok(if passed >= now { Wait::Over } else { Wait::GoesOn(newest_letter) })
        };
        Ok(sent.is_ok() && self.wait_for(tick).await?)
    }

    /// False if it gave up.
    async fn wait_for<F: Future<Output = Result<Wait>>>(
        &self,
        look: impl Fn(Tx<Read>) -> F,
    ) -> Result<bool> {
        let (mut last_figure, mut moved_at) = (None, Instant::now());
        while moved_at.elapsed() < PATIENCE {
            match look(self.read().await?).await? {
                Wait::Over => return Ok(true),
                Wait::Hopeless => break,
                Wait::GoesOn(figure) if last_figure.replace(figure) != Some(figure) => {
                    moved_at = Instant::now()
                }
                Wait::GoesOn(_) => {}
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(false)
    }
}
