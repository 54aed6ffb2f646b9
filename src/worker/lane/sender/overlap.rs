//! Publishes a round while the one before it is being confirmed, so that the broker is never idle.

use std::time::{Duration, Instant};

use super::Sender;
use super::round::Published;
use crate::fault::Result;
use crate::ledger::lanes::Trouble;
use crate::ledger::outbox::Batch;

/// After this long the rounds stop overlapping once, for the upkeep that needs every confirm in.
const LONGEST_OVERLAP: Duration = Duration::from_secs(1);

impl Sender<'_> {
    /// Sends a round, and any that can follow it closely. Returns when all are answered.
    pub(super) async fn send(&mut self, first: Vec<Batch>) -> Result<()> {
        let started = Instant::now();
        let (mut oldest, mut following) = (self.publish(first).await?, None);
        loop {
            if following.is_none() && started.elapsed() < LONGEST_OVERLAP {
                following = self.publish_behind(&oldest).await;
            }
            let has_room = following.is_none() && started.elapsed() < LONGEST_OVERLAP;
            let wants_batches = has_room && self.handed.may_receive_more();
            self.await_answers(&mut oldest.answers, wants_batches).await?;
            if !oldest.answers.are_whole() {
                continue;
            }
            self.finish(oldest).await?;
            self.handed.release_through(self.progress.now.sent);
            let Some(next) = following.take() else { return self.all_answered() };
            oldest = next;
            oldest.answers.waiting_since = Instant::now();
        }
    }

    /// Publishes the next round, if it is at hand and all is well. Events wait for every confirm.
    async fn publish_behind(&mut self, oldest: &Published) -> Option<Published> {
        let is_calm = matches!(self.progress.now.trouble, None | Some(Trouble::OldBroker));
        if !is_calm || !self.parking.is_empty() || self.fault_put_aside.is_some() {
            return None;
        }
        if self.handed.next_after(oldest.last_position())?.is_events {
            return None;
        }
        let round = self.handed.take_round(oldest.last_position());
        match self.publish(round).await {
            Ok(published) => Some(published),
            Err(fault) => {
                self.fault_put_aside = Some(fault);
                None
            }
        }
    }
}
