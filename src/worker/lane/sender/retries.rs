//! Tries parked messages again.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::Sender;
use super::confirms::Answers;
use super::round::{has_expired, ready_to_send};
use crate::backend::bounded;
use crate::broker::Confirm;
use crate::fault::Result;
use crate::ledger::outbox::Age;
use crate::ledger::parked::Parked;
use crate::outbox::Entry;
use crate::telemetry;
use crate::worker::lane::takeover::batch_name;

pub(super) const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// Retries that go well have this long before new batches get a turn, so that they catch up.
const RETRY_TURN: Duration = Duration::from_millis(250);

impl Sender<'_> {
    pub(super) async fn retry_parked(&mut self) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < RETRY_TURN {
            if self.review_at.is_some_and(|at| at <= Instant::now()) {
                bounded(self.review()).await?;
            }
            let (keys, counts) = self.parking.due(Instant::now());
            if keys.is_empty() {
                break;
            }
            let (ledger, lane) = (&self.worker.backend.ledger, &self.ownership.lane);
            let read = async { ledger.read().await?.parked().first(lane, &keys, &counts).await };
            self.try_again(&keys, &bounded(read).await?).await?;
        }
        Ok(())
    }

    async fn try_again(&mut self, keys: &[String], parked: &[Parked]) -> Result<()> {
        let (ledger, lane) = (&self.worker.backend.ledger, &self.ownership.lane);
        let mut messages = Vec::new();
        let (mut tried, mut letters, mut done) = (Vec::new(), Vec::new(), Vec::new());
        for row in parked {
            let (entry, age) = (Entry::decode_first(&row.message)?.0, Age::of_seconds(row.age));
            if has_expired(&entry, age) {
                letters.push(self.expired(entry));
                done.push(row.id);
            } else {
                messages.push(ready_to_send(entry, age.now()));
                tried.push(row);
            }
        }
        // No batch has this position, so nothing is ever settled by these receipts.
        self.outlet.publish(batch_name(self.ownership.term, 0), messages.into_iter());
        let mut answers = Answers::expect(tried.len());
        self.await_answers(&mut answers, false).await?;
        self.all_answered()?;

        let mut refused = HashSet::new();
        for (row, confirm) in tried.into_iter().zip(answers.confirms) {
            if confirm == Confirm::Taken {
                self.parking.taken(&row.key);
                done.push(row.id);
            } else {
                refused.insert(&row.key);
            }
        }
        for key in &refused {
            self.parking.refused(key, Instant::now());
        }
        telemetry::messages_sent(lane, done.len() - letters.len());
        if done.is_empty() && refused.len() == keys.len() {
            return Ok(());
        }
        let record = async {
            let mut tx = ledger.write().await?;
            tx.parked().delete(&done).await?;
            let left = tx.parked().keys_left(lane, keys).await?;
            self.commit_with_letters(tx, &letters).await.map(|()| left)
        };
        let left = bounded(record).await?;
        for key in keys.iter().filter(|key| !left.contains(*key)) {
            self.parking.emptied(key);
            // Events may have been waiting for its messages.
            self.review_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Turns expired messages into dead letters, lets events go on, and counts what is left.
    async fn review(&mut self) -> Result<()> {
        let lane = &self.ownership.lane;
        let mut tx = self.worker.backend.ledger.write().await?;
        let mut letters = Vec::new();
        for row in tx.parked().take(lane, None).await? {
            letters.push(self.expired(Entry::decode_first(&row.message)?.0));
        }
        tx.parked().release_events(lane).await?;
        self.parking.refresh(&tx.parked().keys(lane).await?);
        self.commit_with_letters(tx, &letters).await?;
        self.review_at = (!self.parking.is_empty()).then(|| Instant::now() + REVIEW_EVERY);
        Ok(())
    }
}
