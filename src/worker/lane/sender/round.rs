//! One round: set aside what cannot go, publish the rest, and park what is refused.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use super::Sender;
use super::confirms::Answers;
use crate::admission::{self, Input};
use crate::backend::bounded;
use crate::broker::Confirm;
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

/// A message of a round.
struct Unsent<'a> {
    entry: Entry<'a>,
    encoded: &'a [u8],
    /// Its batch's place in the round.
    batch: usize,
    /// Where it starts in that batch.
    start: usize,
}

/// The messages of a round that do not go out now.
#[derive(Default)]
struct SetAside<'a> {
    expired: Vec<Input>,
    parked: Vec<ToPark<'a>>,
}

/// A round whose messages are on their way.
pub(super) struct Published {
    round: Vec<Batch>,
    /// For each message, its batch's place in the round, and its own bytes in that batch.
    places: Vec<(usize, Range<usize>)>,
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
        let mut unsent = Vec::new();
        for (batch, Batch { messages, .. }) in round.iter().enumerate() {
            let mut start = 0;
            for (entry, encoded) in Entry::decode_all(messages)? {
                unsent.push(Unsent { entry, encoded, batch, start });
                start += encoded.len();
            }
        }
        let unsent = bounded(self.set_aside(&round, unsent)).await?;

        let names: Vec<_> =
            round.iter().map(|batch| batch_name(self.ownership.term, batch.position)).collect();
        let mut places = Vec::with_capacity(unsent.len());
        for Unsent { mut entry, encoded, batch, start } in unsent {
            take_time_off(&mut entry, round[batch].age);
            self.outlet.publish(entry.route, &names[batch], entry.message);
            places.push((batch, start..start + encoded.len()));
        }
        let had_trouble = self.progress.now.trouble.is_some();
        Ok(Published { answers: Answers::expect(places.len()), round, places, had_trouble })
    }

    /// Counts a round that has all its answers as sent, and parks what was refused.
    pub(super) async fn finish(&mut self, published: Published) -> Result<()> {
        let (last, mut refused) = (published.last_position(), Vec::new());
        let Published { round, places, had_trouble, answers } = published;
        for ((batch, bytes), confirm) in places.iter().zip(answers.confirms) {
            if confirm == Confirm::Refused {
                let (encoded, age) = (&round[*batch].messages[bytes.clone()], round[*batch].age);
                refused.push(to_park(&Entry::decode_first(encoded)?.0, encoded, age, false));
            }
        }
        telemetry::round_sent(&self.ownership.lane, &round, places.len() - refused.len());
        if refused.is_empty() {
            self.progress.now.sent = last;
            return Ok(());
        }
        bounded(self.park_refused(&refused, last, !had_trouble)).await
    }

    /// Takes out what has expired or must wait. That is on record before anything after it is
    /// published, or a receipt would vouch for it.
    async fn set_aside<'m>(
        &mut self,
        round: &[Batch],
        unsent: Vec<Unsent<'m>>,
    ) -> Result<Vec<Unsent<'m>>> {
        let (ledger, lane) = (&self.worker.backend.ledger, &self.ownership.lane);
        let mut held_runs = HashSet::new();
        if round[0].is_events && !self.parking.is_empty() {
            let runs: Vec<RunKey> = unsent.iter().filter_map(|unsent| unsent.entry.run).collect();
            held_runs = ledger.read().await?.parked().runs(&runs).await?;
        }
        let (mut going, mut aside) = (Vec::with_capacity(unsent.len()), SetAside::default());
        for unsent in unsent {
            let (entry, Batch { age, is_events, .. }) = (&unsent.entry, &round[unsent.batch]);
            let waits_for_run = entry.run.is_some_and(|run| held_runs.contains(&run));
            if has_expired(entry, *age) {
                aside.expired.push(self.expired(unsent.entry));
            } else if waits_for_run || self.parking.holds(entry.parking_key()) {
                if *is_events {
                    held_runs.extend(entry.run.into_iter().chain(entry.parent));
                }
                aside.parked.push(to_park(entry, unsent.encoded, *age, waits_for_run));
            } else {
                going.push(unsent);
            }
        }
        if aside.expired.is_empty() && aside.parked.is_empty() {
            return Ok(going);
        }

        let mut tx = ledger.write().await?;
        self.park(&mut tx, &aside.parked).await?;
        for (index, batch) in round.iter().enumerate() {
            let left = going.iter().filter(|unsent| unsent.batch == index);
            let left: Vec<_> = left.map(|unsent| unsent.encoded).collect();
            if left.len() != batch.count as usize {
                tx.outbox().rewrite_batch(lane, batch.position, &left).await?;
            }
        }
        self.commit_with_letters(tx, &aside.expired).await?;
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
pub(super) fn take_time_off(entry: &mut Entry<'_>, age: Age) {
    if let Some(expiration) = entry.message.expiration() {
        entry.message.set_expiration(expiration.saturating_sub(age.now()));
    }
}
