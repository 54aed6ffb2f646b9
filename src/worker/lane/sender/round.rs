//! One round: set aside what cannot go, publish the rest, and park what is refused.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::Sender;
use super::confirms::Answers;
use crate::admission::{self, Input};
use crate::backend::bounded;
use crate::broker::{Confirm, Outgoing, Route};
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::outbox::{Age, Batch};
use crate::ledger::parked::ToPark;
use crate::message::{Reason, Refusal, RunKey};
use crate::outbox::Entry;
use crate::telemetry;
use crate::worker::lane::takeover::batch_name;

/// If a lane's first refusal comes this soon after a takeover, the old owner may have been
/// killed as it was refused too.
const SAME_REFUSAL: Duration = Duration::from_secs(10);

/// Where each message of a batch lies in its bytes.
type Places = Vec<Range<usize>>;

/// The messages of a round that do not go out now.
#[derive(Default)]
struct SetAside<'a> {
    expired: Vec<Input>,
    parked: Vec<ToPark<'a>>,
    /// Events about these must wait.
    held_runs: HashSet<RunKey>,
}

/// A round whose messages are on their way.
pub(super) struct Published {
    round: Vec<Arc<Batch>>,
    /// For each batch, the messages that went out.
    places: Vec<Places>,
    had_trouble: bool,
    pub answers: Answers,
}

impl Published {
    pub fn last_position(&self) -> i64 {
        self.round.last().expect("a round has a batch").position
    }
}

impl Sender<'_> {
    pub(super) async fn publish(&mut self, round: Vec<Batch>) -> Result<Published> {
        let round = Vec::from_iter(round.into_iter().map(Arc::new));
        let places = bounded(self.set_aside(&round)).await?;
        for (batch, places) in round.iter().zip(&places) {
            let (name, age) = (batch_name(self.ownership.term, batch.position), batch.age.now());
            // A decoded message takes several times its bytes, so each stays encoded until its turn.
            let batch = batch.clone();
            let decode = move |place: Range<usize>| {
                let decoded = Entry::decode_first(&batch.messages[place]);
                ready_to_send(decoded.expect("it has been decoded before").0, age)
            };
            self.outlet.publish(name, places.clone().into_iter().map(decode));
        }
        let answers = Answers::expect(places.iter().map(Vec::len).sum());
        Ok(Published { round, places, had_trouble: self.progress.now.trouble.is_some(), answers })
    }

    /// Counts a round that has all its answers as sent, and parks what was refused.
    pub(super) async fn finish(&mut self, published: Published) -> Result<()> {
        let (last, mut refused) = (published.last_position(), Vec::new());
        let Published { round, places, had_trouble, answers } = published;
        let mut confirms = answers.confirms.iter();
        for (batch, places) in round.iter().zip(&places) {
            for place in places {
                if confirms.next() == Some(&Confirm::Refused) {
                    let encoded = &batch.messages[place.clone()];
                    refused.push(to_park(
                        &Entry::decode_first(encoded)?.0,
                        encoded,
                        batch.age,
                        false,
                    ));
                }
            }
        }
        telemetry::round_sent(&self.ownership.lane, &round, answers.confirms.len() - refused.len());
        if refused.is_empty() {
            self.progress.now.sent = last;
            return Ok(());
        }
        bounded(self.park_refused(&refused, last, !had_trouble)).await
    }

    /// Takes out what has expired or must wait, and returns what is left. That is on record before
    /// anything after it is published, or a receipt would vouch for it.
    async fn set_aside(&mut self, round: &[Arc<Batch>]) -> Result<Vec<Places>> {
        let mut aside =
            SetAside { held_runs: self.parked_runs(round).await?, ..SetAside::default() };
        let going = round.iter().map(|batch| self.sort_out(batch, &mut aside));
        let going = going.collect::<Result<Vec<_>>>()?;
        if aside.expired.is_empty() && aside.parked.is_empty() {
            return Ok(going);
        }

        let mut tx = self.worker.backend.ledger.write().await?;
        self.park(&mut tx, &aside.parked).await?;
        for (batch, places) in round.iter().zip(&going) {
            if places.len() != batch.count as usize {
                let left =
                    Vec::from_iter(places.iter().map(|place| &batch.messages[place.clone()]));
                tx.outbox().rewrite_batch(&self.ownership.lane, batch.position, &left).await?;
            }
        }
        self.commit_with_letters(tx, &aside.expired).await?;
        Ok(going)
    }

    /// For a round of events, those of their runs that have parked messages.
    async fn parked_runs(&mut self, round: &[Arc<Batch>]) -> Result<HashSet<RunKey>> {
        if !round[0].is_events || self.parking.is_empty() {
            return Ok(HashSet::new());
        }
        let mut runs = Vec::new();
        for batch in round {
            let entries = Entry::decode_all(&batch.messages)?;
            runs.extend(entries.iter().filter_map(|(entry, _)| entry.run));
        }
        self.worker.backend.ledger.read().await?.parked().runs(&runs).await
    }

    /// Adds to `aside` the messages of a batch that cannot go now, and returns the others.
    fn sort_out<'m>(&self, batch: &'m Batch, aside: &mut SetAside<'m>) -> Result<Places> {
        let mut going = Places::new();
        for decoded in Entry::decode_each(&batch.messages) {
            let (entry, place) = decoded?;
            let waits_for_run = entry.run.is_some_and(|run| aside.held_runs.contains(&run));
            if has_expired(&entry, batch.age) {
                aside.expired.push(self.expired(entry));
            } else if waits_for_run || self.parking.holds(entry.parking_key()) {
                if batch.is_events {
                    aside.held_runs.extend(entry.run.into_iter().chain(entry.parent));
                }
                aside.parked.push(to_park(
                    &entry,
                    &batch.messages[place],
                    batch.age,
                    waits_for_run,
                ));
            } else {
                going.push(place);
            }
        }
        Ok(going)
    }

    async fn park_refused(
        &mut self,
        refused: &[ToPark<'_>],
        last: i64,
        is_first: bool,
    ) -> Result<()> {
        let lane = &self.ownership.lane;
        // The trouble first and by itself, since a kill before it is on record can lose messages.
        self.progress.save().await?;
        let mut tx = self.worker.backend.ledger.write().await?;
        self.park(&mut tx, refused).await?;
        for message in refused {
            if self.parking.refused(&message.key, Instant::now()) {
                telemetry::key_refused(lane, &message.key);
            }
        }
        if is_first {
            telemetry::resending(
                lane,
                tx.outbox().resend_receipted(lane, None, Some(SAME_REFUSAL)).await?,
            );
        }
        self.progress.commit_through(tx, last).await
    }

    async fn park(&mut self, tx: &mut Tx, messages: &[ToPark<'_>]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let was_full = self.parking.is_full();
        for message in messages {
            self.parking.add(message);
        }
        self.review_at.get_or_insert_with(|| Instant::now() + super::retries::REVIEW_EVERY);
        if self.parking.is_full() && !was_full {
            telemetry::parking_full(&self.ownership.lane);
        }
        tx.parked().add(&self.ownership.lane, messages).await
    }

    pub(super) fn expired(&self, entry: Entry<'_>) -> Input {
        let refusal = Refusal::new(Reason::Expired, "it expired in the outbox");
        Input::undelivered(entry, refusal, &self.ownership.lane, &self.worker.backend.config)
    }

    /// Stores dead letters in a transaction of the sender's, and commits it.
    pub(super) async fn commit_with_letters(
        &mut self,
        mut tx: Tx,
        letters: &[Input],
    ) -> Result<()> {
        let backend = &self.worker.backend;
        let judged = admission::judge(backend, &mut tx, letters).await?;
        judged.commit(backend, tx, Some(self.ownership), SystemTime::now()).await.map(drop)
    }
}

fn to_park<'a>(entry: &Entry<'_>, encoded: &'a [u8], age: Age, waits_for_run: bool) -> ToPark<'a> {
    ToPark {
        key: entry.parking_key().to_owned(),
        public_id: entry.message.public_id().map(String::from),
        run: entry.run,
        parent: entry.parent,
        expiration: entry.message.expiration(),
        waits_for_run,
        encoded,
        age,
    }
}

pub(super) fn has_expired(entry: &Entry<'_>, age: Age) -> bool {
    entry.message.expiration().is_some_and(|expiration| age.now() > expiration)
}

/// Takes the time spent in the outbox off its `expiration`.
pub(super) fn ready_to_send(entry: Entry<'_>, age: Duration) -> (Route, Outgoing<'static>) {
    let mut message = entry.message.into_owned();
    if let Some(expiration) = message.expiration() {
        message.set_expiration(expiration.saturating_sub(age));
    }
    (entry.route, message)
}
