//! Consumes one input queue: takes batches, sees each one committed, and only then acknowledges.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;

use super::Owner;
use super::subscription::{LastRead, RecentWithoutId, Seen, Subscription};
use crate::admission::{self, Committed, Input, Reading, Source};
use crate::backend::bounded;
use crate::broker::{Charge, Delivery, Inbox};
use crate::fault::{Fault, Result, Server};
use crate::heavy::off_thread;
use crate::ledger::unacknowledged::Unacknowledged;
use crate::message::{Encoding, Identifiable, Message, Queue, Reason, Refusal};
use crate::retry::Backoff;
use crate::telemetry;

const BATCH_SIZE: usize = 2000;
/// A batch that is being admitted, one that has been read, and one on its way. It must never
/// shrink: see `Link::subscribe`.
const PREFETCH: u16 = 3 * BATCH_SIZE as u16;
/// About 5 ms of parsing.
const LIGHT_BATCH_BYTES: usize = 1 << 20;
/// After losing this many races in a row, a batch pauses between attempts and says so.
const QUIET_RACES: u32 = 10;
/// If the sender takes nothing for this long, the deliveries in hand go back to the broker.
const SENDER_PATIENCE: Duration = Duration::from_secs(5);

/// The consumer of one input queue.
pub struct Intake {
    queue: Queue,
    name: String,
    last_read: LastRead,
}

/// A batch that has been parsed and screened.
struct Read {
    inputs: Vec<Input>,
    deliveries: Vec<Seen>,
    started: SystemTime,
    charge: Arc<Charge>,
}

/// One subscription. Any error drops it, which hands every delivery back.
struct Session<'a> {
    intake: &'a Intake,
    owner: &'a Owner<'a>,
    subscription: &'a Subscription<'a>,
    unacknowledged: Unacknowledged,
}

impl Intake {
    pub fn new(queue: Queue) -> Self {
        Self { name: queue.name().into_owned(), queue, last_read: LastRead::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs until the term ends. Losing PostgreSQL ends it, since another worker may still have that.
    pub async fn run(&self, owner: &Owner<'_>) -> Result<()> {
        let mut backoff = Backoff::default();
        while !owner.ending.is_cancelled() {
            match self.session(owner).await {
                Ok(()) => {}
                Err(fault @ (Fault::Away(Server::Postgres, _) | Fault::LaneLost)) => {
                    return Err(fault);
                }
                Err(fault) => {
                    owner.worker.health.report(self.name(), &fault);
                    owner.ending.run_until_cancelled(backoff.pause()).await;
                }
            }
        }
        Ok(())
    }

    async fn session(&self, owner: &Owner<'_>) -> Result<()> {
        let subscribe = async {
            if self.queue.feeds_outbox() {
                drop(owner.to_sender.reserve().await);
            }
            loop {
                match Subscription::open(owner, self.name(), PREFETCH, &self.last_read).await? {
                    Some(opened) => return Result::<_>::Ok(opened),
                    None => owner.worker.restore_input(owner.lane).await?,
                }
            }
        };
        let Some(opened) = owner.ending.run_until_cancelled(subscribe).await else { return Ok(()) };
        let (subscription, inbox, unacknowledged) = opened?;
        owner.worker.health.clear(self.name());

        let (to_admit, batches) = mpsc::channel(1);
        let read = self.read(owner, inbox, unacknowledged.incomplete, to_admit);
        let mut session =
            Session { intake: self, owner, subscription: &subscription, unacknowledged };
        // Neither of the others may cut a transaction short, so their faults wait for its end.
        let listen = async {
            tokio::select! {
                fault = read => fault,
                fault = subscription.follow_acknowledgements() => Err(fault),
            }
        };
        let (listened, admitted) = tokio::join!(listen, session.admit_all(batches));
        admitted.and(listened)?;
        subscription.close().await;
        Ok(())
    }

    /// Parses and screens the next batch while the one before it is in PostgreSQL. Deliveries gather
    /// meanwhile, so batches grow with the load, and nothing waits for one to fill.
    async fn read(
        &self,
        owner: &Owner<'_>,
        mut inbox: Inbox,
        is_record_incomplete: bool,
        to_admit: mpsc::Sender<Read>,
    ) -> Result<()> {
        let backend = &owner.worker.backend;
        let mut without_id = RecentWithoutId::default();
        while let Ok(place) = to_admit.reserve().await {
            let (batch, charge) = tokio::select! {
                batch = inbox.next_batch(BATCH_SIZE) => batch?,
                () = to_admit.closed() => break,
            };
            if batch.len() > BATCH_SIZE / 6 {
                backend.note_full_batch();
            }
            let started = SystemTime::now();
            let (config, names) = (backend.config.clone(), backend.broker.names.clone());
            let (lane, queue) = (owner.lane.clone(), self.queue.clone());
            let is_heavy = is_heavy(&batch);
            let parse = move || {
                let read = |delivery: Delivery| {
                    let in_doubt = delivery.redelivered && is_record_incomplete;
                    let source = if in_doubt { Source::InDoubt } else { Source::New };
                    (
                        Seen::of(&delivery),
                        Input::delivered(delivery, source, (&lane, &queue), &names, &config),
                    )
                };
                batch.into_iter().map(read).unzip()
            };
            let (mut deliveries, mut inputs): (Vec<_>, Vec<_>) = if is_heavy {
                let _turn = owner.worker.heavy_parsing.acquire().await;
                off_thread(parse).await
            } else {
                parse()
            };
            for (seen, input) in deliveries.iter_mut().zip(&inputs) {
                if matches!(input.reading, Reading::Message(Message::Plain(None))) {
                    without_id.note(seen);
                }
            }
            admission::screen(&backend.cache, &mut inputs).await;
            place.send(Read { inputs, deliveries, started, charge: charge.into() });
        }
        Ok(())
    }
}

/// Whether parsing it could keep a thread from its probes and heartbeats.
fn is_heavy(batch: &[Delivery]) -> bool {
    let bytes: usize = batch.iter().map(|delivery| delivery.envelope.body.len()).sum();
    bytes > LIGHT_BATCH_BYTES
        || batch.iter().any(|delivery| delivery.envelope.encoding() == Encoding::Gzip)
}

impl Session<'_> {
    async fn admit_all(&mut self, mut batches: mpsc::Receiver<Read>) -> Result<()> {
        let Self { owner, subscription, .. } = *self;
        loop {
            let batch = tokio::select! {
                biased;
                () = owner.ending.cancelled() => None,
                batch = batches.recv() => batch,
                () = subscription.outdated(&self.unacknowledged) => {
                    self.unacknowledged.batches.clear();
                    subscription.save(owner, &self.unacknowledged).await?;
                    continue;
                }
            };
            let Some(mut batch) = batch else { return Ok(()) };
            if !self.admit(&mut batch).await? {
                return Ok(());
            }
            telemetry::batch_admitted(self.intake.name(), batch.inputs.len(), batch.started);
            self.follow_up(&batch);
        }
    }

    /// Tries until every input has committed. A batch that is refused is halved to find the culprit.
    /// False if the sender has no room for it.
    async fn admit(&mut self, batch: &mut Read) -> Result<bool> {
        let (owner, name) = (self.owner, self.intake.name());
        let mut parts: Vec<Range<usize>> = Vec::from_iter(std::iter::once(0..batch.inputs.len()));
        let (mut backoff, mut suspect, mut races) = (Backoff::default(), None, 0);
        while let Some(part) = parts.pop() {
            let mut place = None;
            if self.intake.queue.feeds_outbox() {
                let reserve = tokio::time::timeout(SENDER_PATIENCE, owner.to_sender.reserve());
                let Ok(Some(reserved)) = reserve.await else { return Ok(false) };
                place = Some(reserved);
            }
            let fault = match self.attempt(batch, part.clone()).await {
                Ok(Committed { batches, marks }) => {
                    if let Some(place) = place.filter(|_| !batches.is_empty()) {
                        place.send((batches, batch.charge.clone()));
                    }
                    marks.write(&owner.worker.backend.cache).await;
                    continue;
                }
                Err(fault @ (Fault::Away(..) | Fault::LaneLost)) => return Err(fault),
                Err(fault) => fault,
            };
            match (&fault, &mut batch.inputs[part.clone()]) {
                (Fault::Raced, _) if races < QUIET_RACES => races += 1,
                (Fault::Refused(_), [_, _, ..]) => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                    continue;
                }
                (Fault::Refused(why), [input @ Input { reading: Reading::Message(_), .. }]) => {
                    // Only an error that repeats is the message's own.
                    if suspect.replace(part.start) == Some(part.start) {
                        let refusal =
                            Refusal::new(Reason::Failed, "PostgreSQL refused it").with(why);
                        input.refuse(refusal, &owner.worker.backend.config);
                    }
                }
                _ => {
                    owner.worker.health.report(name, &fault);
                    if owner.ending.run_until_cancelled(backoff.pause()).await.is_none()
                        || !self.subscription.is_open()
                    {
                        return Err(fault);
                    }
                }
            }
            parts.push(part);
        }
        owner.worker.health.clear(name);
        Ok(true)
    }

    async fn attempt(&mut self, batch: &Read, part: Range<usize>) -> Result<Committed> {
        let (backend, ownership) = (&self.owner.worker.backend, self.owner.ownership);
        let _turn = self.owner.admitting.acquire().await;
        let transaction = async {
            let mut tx = backend.ledger.write_batch().await?;
            let judged = admission::judge(backend, &mut tx, &batch.inputs[part.clone()]).await?;
            let recorded = self
                .subscription
                .record(&mut tx, &self.unacknowledged, &batch.deliveries[part])
                .await?;
            Ok((judged.commit(backend, tx, Some(ownership), batch.started).await?, recorded))
        };
        let (committed, (unacknowledged, taken)) = bounded(transaction).await?;
        self.unacknowledged = unacknowledged;
        // If this fails, the sender reads the batches back.
        self.subscription.acknowledge(&taken).await?;
        Ok(committed)
    }

    fn follow_up(&self, batch: &Read) {
        let worker = self.owner.worker;
        if batch
            .inputs
            .iter()
            .any(|input| matches!(input.reading, Reading::Message(Message::Finished(_))))
        {
            worker.wake_timers.notify_one();
        }
        let is_unroutable = |input: &Input| matches!(&input.reading, Reading::Letter { refusal, .. } if refusal.reason == Reason::Unroutable);
        if batch.inputs.iter().any(is_unroutable) {
            worker.saw_unroutable.store(true, Ordering::Relaxed);
        }
    }
}
