//! Consumes one holding queue, and has the broker move on what was committed.
//!
//! A nack forwards and settles a message in one broker operation, so no crash can come between
//! the two. A releaser that dies leaves its successor the same messages and the same verdicts.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::input::{Input, Reading, Source};
use super::{Gate, STEP_TIMEOUT, Task, Turn, admit};
use crate::broker::{Acks, Delivery, Hold, Prefetch};
use crate::fault::{Result, Server};
use crate::ledger::Verdict;
use crate::message::{Queue, Reason, Refusal};
use crate::telemetry;

const PREFETCH: u16 = 2000;
/// After the intakes have stopped, the releaser stays until its queue has been quiet this long,
/// so that the last worker to leave strands nothing.
const LINGER: Duration = Duration::from_millis(150);
/// Other workers may keep the queue busy, and then one of them takes over.
const LONGEST_LINGER: Duration = Duration::from_secs(2);

/// The consumer of one holding queue. The broker lets one worker's be active at a time.
pub struct Releaser {
    hold: Hold,
    prefetch: Prefetch,
}

impl Releaser {
    pub fn new(hold: Hold) -> Self {
        Self { hold, prefetch: Prefetch::new(PREFETCH) }
    }

    /// `known` holds the previous batch's verdicts, since one stamp often spans several batches.
    async fn settle(
        &self,
        gate: &Gate,
        acks: &Acks,
        batch: Vec<Delivery>,
        known: &mut HashMap<Uuid, Verdict>,
    ) -> Result<()> {
        let stamps: Vec<_> = batch.iter().map(|delivery| delivery.envelope.stamp()).collect();
        let mut wanted: BTreeSet<_> = stamps.iter().flatten().copied().collect();
        known.retain(|stamp, _| wanted.remove(stamp));
        if !wanted.is_empty() {
            known
                .extend(Server::Postgres.within(STEP_TIMEOUT, gate.ledger.verdicts(wanted)).await?);
        }
        let mut batch = batch.into_iter();
        for group in stamps.chunk_by(PartialEq::eq) {
            let deliveries: Vec<_> = batch.by_ref().take(group.len()).collect();
            let last_tag = deliveries.last().map_or(0, |delivery| delivery.tag);
            let verdict = group[0].map_or(Verdict::Unknown, |stamp| known[&stamp]);
            match verdict {
                Verdict::Committed => acks.release(last_tag).await?,
                Verdict::Void => acks.ack(last_tag).await?,
                Verdict::Unknown => {
                    Server::Postgres.within(STEP_TIMEOUT, self.store(gate, deliveries)).await?;
                    acks.ack(last_tag).await?;
                }
            }
            telemetry::held_settled(self.hold.as_str(), verdict.as_str(), group.len(), group[0]);
        }
        Ok(())
    }

    /// Neither releasing nor discarding these is safe, so an operator must decide.
    async fn store(&self, gate: &Gate, deliveries: Vec<Delivery>) -> Result<()> {
        let letter = |delivery: Delivery| {
            let cause =
                "it was held with no verdict on record, so it may or may not have been admitted";
            let queue = delivery
                .envelope
                .return_queue()
                .filter(|_| self.hold == Hold::Returns)
                .map(String::from);
            let reading = Reading::Letter {
                refusal: Refusal::new(Reason::Ambiguous, cause),
                admitted: true,
                queue,
            };
            let source = Source::of(&delivery);
            Input::new(delivery.envelope, reading, source)
        };
        let (inputs, started): (Vec<_>, _) =
            (deliveries.into_iter().map(letter).collect(), std::time::SystemTime::now());
        let mut handoff = gate.begin(None).await?;
        let judged = admit::judge(&gate.config, &mut handoff, &inputs, &Turn::default()).await?;
        handoff.tx.commit().await?;
        judged.committed(&gate.config, Queue::Dead, &inputs, started);
        Ok(())
    }
}

impl Task for Releaser {
    fn name(&self) -> &'static str {
        self.hold.as_str()
    }

    async fn session(&self, gate: &Gate, stop: &CancellationToken) -> Result<()> {
        let subscribe = gate.subscribe(self.name(), &self.prefetch);
        let Some((mut inbox, acks)) = stop.run_until_cancelled(subscribe).await.transpose()? else {
            return Ok(());
        };
        gate.health.clear(self.name());
        let (mut known, mut stopped_at) = (HashMap::new(), None);
        while stopped_at.is_none_or(|at: Instant| at.elapsed() < LONGEST_LINGER) {
            let quiet_after_stop = async {
                stop.cancelled().await;
                stopped_at.get_or_insert_with(Instant::now);
                tokio::time::sleep(LINGER).await;
            };
            let batch = tokio::select! {
                biased;
                () = quiet_after_stop => None,
                batch = inbox.next_batch(usize::from(PREFETCH) / 2) => batch?,
            };
            let Some(batch) = batch else { break };
            self.settle(gate, &acks, batch, &mut known).await?;
        }
        acks.link().close().await;
        Ok(())
    }
}
