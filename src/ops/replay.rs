//! Replays dead letters through the same code and outbox as a worker's batch.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::follow::Replayed;
use super::{BadRequest, Fate, LetterRow, Ops, Result, Selection, check_routing_key, persist};
use crate::admission::{self, Input, Reading, Source, unknown_lane};
use crate::broker::Envelope;
use crate::config::Config;
use crate::fault;
use crate::heavy::off_thread;
use crate::ledger::letter_lists::StoredLetter;
use crate::message::{Kind, Lane, MAX_BODY, Reason, Refusal};
use crate::rules::Decision;

/// At a set rate, letters go in this many portions a second.
const PORTIONS: u32 = 10;

/// How to replay.
#[derive(Clone, Debug, Default)]
pub struct Replay {
    pub edit: Edit,
    /// Letters a second, at most.
    pub rate: Option<NonZeroU32>,
    /// Judge each letter, and change nothing.
    pub dry_run: bool,
}

/// Changes to make to one letter as it is replayed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Edit {
    pub body: Option<String>,
    pub routing_key: Option<String>,
}

impl Edit {
    fn check(&self, selection: &Selection) -> Result<()> {
        if *self != Self::default() && selection.count() > 1 {
            return Err(BadRequest("an edit applies to one letter at a time".to_owned()));
        }
        if self.body.as_ref().is_some_and(|body| body.len() > MAX_BODY) {
            return Err(BadRequest(format!(
                "the edited body is larger than {} MiB",
                MAX_BODY >> 20
            )));
        }
        self.routing_key.as_deref().map_or(Ok(()), check_routing_key)
    }
}

impl Ops {
    /// Each letter is deleted in the transaction that admits it, so it takes effect once. One that is
    /// refused again stays as it was stored. It returns when the workers have sent the others, and
    /// says which of those came back.
    pub async fn replay(
        &self,
        selection: &Selection,
        how: &Replay,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Fate>> {
        how.edit.check(selection)?;
        let rate = how.rate.filter(|_| !how.dry_run);
        let portion = rate.map_or(usize::MAX, |rate| rate.get().div_ceil(PORTIONS) as usize);
        let (since, mut replayed) = (self.read().await?.now(), Vec::new());
        let mut fates: Vec<_> = selection.absent.iter().copied().map(Fate::gone).collect();
        let mut next_turn = tokio::time::Instant::now();
        for ids in selection.chunks.iter().flat_map(|chunk| chunk.chunks(portion)) {
            if let Some(rate) = rate {
                tokio::time::sleep_until(next_turn).await;
                next_turn = tokio::time::Instant::now()
                    + Duration::from_secs(ids.len() as u64) / rate.get();
            }
            let (found, sent) = persist(|| self.replay_chunk(ids, how)).await?;
            fates.extend(Fate::for_each_of(ids, found));
            replayed.extend(sent);
            progress(ids.len());
        }
        self.follow(&mut fates, &replayed, since).await?;
        Ok(fates)
    }

    async fn replay_chunk(
        &self,
        ids: &[i64],
        how: &Replay,
    ) -> fault::Result<(Vec<Fate>, Vec<Replayed>)> {
        let (backend, started) = (&self.backend, SystemTime::now());
        let mut tx = self.write().await?;
        let letters = tx.letters().lock(ids).await?;
        let found: Vec<_> = letters.iter().map(|letter| letter.row.id).collect();
        let reader = Reader {
            queues: self.open_returns(&letters, how.dry_run).await?,
            config: backend.config.clone(),
            edit: how.edit.clone(),
        };
        let inputs: Vec<_> =
            off_thread(move || letters.into_iter().map(|letter| reader.input(letter)).collect())
                .await;
        let mut judged = admission::judge(backend, &mut tx, &inputs).await?;

        let (mut done, mut refused, mut fates, mut sent) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (&id, (input, decision)) in found.iter().zip(&judged.decisions) {
            let detail = if let Decision::DeadLetter(refusal) = decision {
                // The stored sentence is about the stored body, so an edit's failure leaves it.
                if how.edit == Edit::default() {
                    refused.push((id, refusal));
                }
                Some(refusal.to_string())
            } else {
                done.push(id);
                decision.duplicate_of().map(|original| format!("of command {original}"))
            };
            fates.push(Fate::new(id, decision.outcome(), decision.reason(), detail));
            if let Some(public_id) = judged.replayed_as.remove(&id) {
                sent.push(Replayed { letter: id, public_id, lane: input.lane.name.clone() });
            }
        }
        if how.dry_run {
            return Ok((fates, Vec::new()));
        }
        tx.letters().delete(&done).await?;
        tx.letters().reword(&refused).await?;
        judged.commit(backend, tx, None, started).await?;
        Ok((fates, sent))
    }

    /// Binds the queues that rejected letters go back to, and says which of them still exist.
    async fn open_returns(
        &self,
        letters: &[StoredLetter],
        dry_run: bool,
    ) -> fault::Result<HashMap<String, bool>> {
        let mut queues: HashMap<_, _> =
            letters.iter().filter_map(|l| Some((l.row.queue.clone()?, false))).collect();
        if !queues.is_empty() {
            let link = self.backend.broker.connect("replay").await?;
            for (queue, exists) in &mut queues {
                *exists = link.inspect(queue).await?.is_some();
                if *exists && !dry_run {
                    link.bind_return(queue).await?;
                }
            }
            link.close().await;
        }
        Ok(queues)
    }
}

/// Turns letters into inputs.
struct Reader {
    config: Arc<Config>,
    edit: Edit,
    /// The queues that rejected letters go back to, and whether each still exists.
    queues: HashMap<String, bool>,
}

impl Reader {
    /// A letter that was admitted is not judged again, so an edit of one is checked here as a new message would be.
    fn apply_edit(
        &self,
        envelope: &mut Envelope,
        lane: &Lane,
        stored_key: &str,
    ) -> Result<(), Refusal> {
        if self.edit == Edit::default() {
            return Ok(());
        }
        let was_json = serde_json::from_slice::<IgnoredAny>(&envelope.readable_body()).is_ok();
        if let Some(body) = &self.edit.body {
            envelope.replace_body(body.clone());
        }
        let has_kind =
            [stored_key, &envelope.routing_key].into_iter().any(|key| Kind::of(key).is_some());
        if has_kind && lane.plain_name().is_none() {
            if let Reading::Letter { refusal, .. } = Reading::of(envelope, lane, None, &self.config)
            {
                return Err(refusal);
            }
        } else if was_json
            && let Err(error) = serde_json::from_slice::<IgnoredAny>(&envelope.readable_body())
        {
            return Err(Refusal::invalid("the edited body is not valid JSON").with(error));
        }
        Ok(())
    }

    fn input(&self, StoredLetter { row, admitted, mut envelope }: StoredLetter) -> Input {
        envelope.drop_unreadable();
        let stored_key = envelope.routing_key.clone();
        if let Some(key) = &self.edit.routing_key {
            envelope.routing_key.clone_from(key);
        }
        let lane = lane_for(&self.config, &row, &envelope.routing_key);
        let bad_edit = self.apply_edit(&mut envelope, &lane, &stored_key).err();
        let reading = match (admitted, bad_edit, row.queue) {
            (false, ..) => Reading::of(&envelope, &lane, None, &self.config),
            (true, Some(refusal), _) => refusal.into(),
            (true, None, None) if !self.config.serves(&lane.name) => {
                unknown_lane(lane.name.whole()).into()
            }
            (true, None, Some(queue)) if !self.queues[&queue] => {
                Refusal::new(Reason::Rejected, format!("queue {queue} no longer exists")).into()
            }
            (true, None, queue) => envelope
                .check_resendable()
                .map_or_else(Reading::from, |()| Reading::Admitted { queue }),
        };
        let source = Source::Replayed { letter: row.id, approved: row.reason == Reason::Ambiguous };
        Input::new(envelope, reading, source, lane, &self.config)
    }
}

/// A letter of a plain lane goes through that lane's first partition, and any other through a built-in lane.
pub(super) fn lane_for(config: &Config, letter: &LetterRow, routing_key: &str) -> Lane {
    let Some(name) = &letter.lane else {
        return Kind::of(routing_key).map_or(Lane::FLOWS, Kind::lane);
    };
    match config.lanes.get(name) {
        Some(settings) => settings.partitions(name).swap_remove(0),
        None => config.lane(name.clone().into()),
    }
}
