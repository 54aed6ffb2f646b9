//! Consumes one input queue: takes batches, sees each one committed, and only then acknowledges.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::input::{Input, Reading};
use super::turn::{Line, Turn};
use super::{Gate, STEP_TIMEOUT, Task, admit, timers};
use crate::broker::{Acks, Delivery, Prefetch};
use crate::fault::{Fault, Result, Server};
use crate::message::{Queue, Reason, Refusal};
use crate::retry::Backoff;

/// The consumer of one input queue.
pub struct Intake {
    queue: Queue,
    prefetch: Prefetch,
    batch_size: usize,
    /// Batches in progress at once.
    depth: usize,
}

impl Intake {
    pub fn new(queue: Queue) -> Self {
        let (batch_size, depth) = if queue == Queue::Flows { (1200, 2) } else { (1000, 1) };
        // One batch more than is in progress, so that the next is there when it is wanted.
        let prefetch = Prefetch::new((batch_size * (depth + 1)) as u16);
        Self { queue, prefetch, batch_size, depth }
    }
}

impl Task for Intake {
    fn name(&self) -> &'static str {
        self.queue.as_str()
    }

    async fn session(&self, gate: &Gate, stop: &CancellationToken) -> Result<()> {
        let subscribe = gate.subscribe(self.name(), &self.prefetch);
        let Some((mut inbox, acks)) = stop.run_until_cancelled(subscribe).await.transpose()? else {
            return Ok(());
        };
        gate.health.clear(self.name());
        let session = Session { queue: self.queue, gate, acks: &acks, stop };
        let (mut line, mut running) = (Line::default(), FuturesUnordered::new());
        loop {
            let next = async {
                line.is_free().await;
                inbox.next_batch(self.batch_size).await
            };
            tokio::select! {
                biased;
                Some(handled) = running.next() => handled?,
                () = stop.cancelled() => break,
                batch = next, if running.len() < self.depth => {
                    let Some(batch) = batch? else { break };
                    gate.full_batches.fetch_add((batch.len() > self.batch_size / 4).into(), Relaxed);
                    running.push(session.handle(batch, line.join()));
                }
            }
        }
        while running.next().await.transpose()?.is_some() {}
        acks.link().close().await;
        Ok(())
    }
}

/// One subscription. Any error out of here drops it, which hands every delivery back.
struct Session<'a> {
    queue: Queue,
    gate: &'a Gate,
    acks: &'a Acks,
    stop: &'a CancellationToken,
}

impl Session<'_> {
    async fn handle(&self, deliveries: Vec<Delivery>, turn: Turn) -> Result<()> {
        let (gate, started) = (self.gate, SystemTime::now());
        let received = deliveries.first().map_or_else(Instant::now, |delivery| delivery.received);
        let last_tag = deliveries.last().map_or(0, |delivery| delivery.tag);
        let read = |delivery| {
            Input::delivered(delivery, self.queue, &gate.broker.names, &gate.config.flows)
        };
        let mut inputs: Vec<_> = deliveries.into_iter().map(read).collect();
        admit::screen(&gate.cache, &mut inputs).await;
        let marks = tokio::select! {
            biased;
            marks = self.admit(&mut inputs, &turn, started) => marks?,
            never = timers::hold_back_ticks(gate, received), if self.queue == Queue::Flows => match never {},
        };
        turn.done();
        marks.write(&gate.cache).await;
        self.acks.ack(last_tag).await?;
        if self.queue == Queue::Cleanup {
            gate.wake_timers.notify_one();
        }
        Ok(())
    }

    /// Tries until every input has committed. A batch that is refused is halved to find the culprit.
    async fn admit(
        &self,
        inputs: &mut [Input],
        turn: &Turn,
        started: SystemTime,
    ) -> Result<admit::Marks> {
        let mut parts: Vec<Range<usize>> = Vec::from_iter(std::iter::once(0..inputs.len()));
        let (mut backoff, mut marks, mut suspect) =
            (Backoff::default(), admit::Marks::default(), None);
        while let Some(part) = parts.pop() {
            let attempt = self.attempt(&inputs[part.clone()], turn, started);
            let fault = match Server::Postgres.within(STEP_TIMEOUT, attempt).await {
                Ok(more) => {
                    marks.extend(more);
                    continue;
                }
                Err(fault @ Fault::Away(..)) => return Err(fault),
                Err(fault) => fault,
            };
            turn.to_retry().await;
            match (&fault, &mut inputs[part.clone()]) {
                (Fault::Raced, _) => {}
                (Fault::Refused(_), [_, _, ..]) => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                    continue;
                }
                (Fault::Refused(why), [Input { reading: reading @ Reading::Message(_), .. }]) => {
                    // Only an error that repeats is the message's own.
                    if suspect.replace(part.start) == Some(part.start) {
                        *reading =
                            Refusal::new(Reason::Failed, "PostgreSQL refused it").with(why).into();
                    }
                }
                _ => {
                    self.gate.health.report(self.queue.as_str(), &fault);
                    if self.stop.run_until_cancelled(backoff.pause()).await.is_none()
                        || !self.acks.link().is_open()
                    {
                        return Err(fault);
                    }
                }
            }
            parts.push(part);
        }
        self.gate.health.clear(self.queue.as_str());
        Ok(marks)
    }

    async fn attempt(
        &self,
        inputs: &[Input],
        turn: &Turn,
        started: SystemTime,
    ) -> Result<admit::Marks> {
        let outlet = match self.queue {
            Queue::Flows => Some(&self.gate.bulk),
            Queue::Commands => Some(&self.gate.express),
            // These only write rows, so they go on while the broker blocks publishers.
            Queue::Cleanup | Queue::Dead => None,
        };
        let mut handoff = self.gate.begin(outlet).await?;
        let judged = admit::judge(&self.gate.config, &mut handoff, inputs, turn).await?;
        // What has no id is told from its own redelivery only by that flag. A worker that was
        // frozen or cut off still holds the copy without it, and must not commit that one too.
        if judged.needs_fence() {
            self.acks.fence().await?;
        }
        handoff.tx.commit().await?;
        Ok(judged.committed(&self.gate.config, self.queue, inputs, started))
    }
}
