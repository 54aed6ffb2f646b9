//! Replays dead letters through the same code and outbox as a worker's batch.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use anyhow::{Result, bail};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::letters::envelope;
use super::{BadRequest, LetterRow, Ops, Selection, check_routing_key, persist};
use crate::admission::{self, Input, Reading, Source, unknown_lane};
use crate::broker::Envelope;
use crate::fault::{self, Fault};
use crate::ledger::letters::StoredLetter;
use crate::message::{Kind, Lane, MAX_BODY, Reason, Refusal};
use crate::rules::Decision;

/// Changes to make to one letter as it is replayed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Edit {
    pub body: Option<String>,
    pub routing_key: Option<String>,
}

/// What became of one letter.
#[derive(Clone, Debug, Serialize)]
pub struct Fate {
    pub id: i64,
    /// An audit outcome, or `gone` if it was not there. After `dead_letter` it is still stored.
    pub outcome: &'static str,
    pub reason: &'static str,
    pub detail: Option<String>,
}

impl Fate {
    pub(super) fn gone(id: i64) -> Self {
        let detail = "there is no such letter; someone may have just replayed or discarded it";
        Self { id, outcome: "gone", reason: "not_found", detail: Some(detail.to_owned()) }
    }

    /// A fate for each of `ids`, from the fates of those that were found. Both are in order.
    pub(super) fn complete(ids: &[i64], found: Vec<Self>) -> impl Iterator<Item = Self> {
        let mut found = found.into_iter().peekable();
        ids.iter()
            .map(move |&id| found.next_if(|fate| fate.id == id).unwrap_or_else(|| Self::gone(id)))
    }

    /// How many letters had each outcome and reason, with the first of them.
    pub fn grouped(fates: &[Self]) -> Vec<(u64, &Self)> {
        let mut groups = BTreeMap::new();
        fates
            .iter()
            .for_each(|fate| groups.entry((fate.outcome, fate.reason)).or_insert((0, fate)).0 += 1);
        groups.into_values().collect()
    }

    pub fn is_refused(&self) -> bool {
        self.outcome == "dead_letter"
    }

    pub fn is_gone(&self) -> bool {
        self.outcome == "gone"
    }
}

impl Ops {
    /// Each letter is deleted in the transaction that admits it, so it takes effect once. One that is
    /// refused again stays as it was stored. A dry run judges each chunk, and rolls it back.
    pub async fn replay(
        &self,
        selection: &Selection,
        edit: &Edit,
        dry_run: bool,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Fate>> {
        if *edit != Edit::default() && selection.count() > 1 {
            bail!(BadRequest("an edit applies to one letter at a time".to_owned()));
        } else if edit.body.as_ref().is_some_and(|body| body.len() > MAX_BODY) {
            bail!(BadRequest(format!("the edited body is larger than {} MiB", MAX_BODY >> 20)));
        } else if let Some(key) = &edit.routing_key {
            check_routing_key(key)?;
        }
        let mut fates: Vec<_> = selection.absent.iter().copied().map(Fate::gone).collect();
        for chunk in &selection.chunks {
            let replayed = persist(|| self.replay_chunk(chunk, edit, dry_run)).await?;
            fates.extend(Fate::complete(chunk, replayed));
            progress(chunk.len());
        }
        Ok(fates)
    }

    async fn replay_chunk(
        &self,
        ids: &[i64],
        edit: &Edit,
        dry_run: bool,
    ) -> fault::Result<Vec<Fate>> {
        let (backend, started) = (&self.backend, SystemTime::now());
        let mut tx = backend.ledger.write().await?;
        let letters = tx.load_letters(ids, true).await?;
        let found: Vec<_> = letters.iter().map(|letter| letter.row.id).collect();
        let queues = self.open_returns(&letters, dry_run).await?;
        let inputs = letters.into_iter().map(|letter| self.input(letter, edit, &queues));
        let inputs = inputs
            .collect::<Result<Vec<_>>>()
            .map_err(|error| Fault::Refused(error.to_string()))?;
        let judged = admission::judge(backend, &mut tx, &inputs).await?;

        let (mut done, mut refused, mut fates) = (Vec::new(), Vec::new(), Vec::new());
        for (&id, (_, decision)) in found.iter().zip(&judged.decisions) {
            let detail = match decision {
                Decision::DeadLetter(refusal) => {
                    // The stored sentence is about the stored body, so an edit's failure leaves it.
                    refused.extend((*edit == Edit::default()).then_some((id, refusal)));
                    Some(refusal.to_string())
                }
                _ => {
                    done.push(id);
                    decision.duplicate_of().map(|original| format!("of command {original}"))
                }
            };
            fates.push(Fate { id, outcome: decision.outcome(), reason: decision.reason(), detail });
        }
        if !dry_run {
            tx.delete_letters(&done).await?;
            tx.reword_letters(&refused).await?;
            judged.commit(backend, tx, None, started).await?;
        }
        Ok(fates)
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

    /// A letter that was admitted is not judged again, so this checks that it is still what it was.
    fn edit_body(&self, envelope: &mut Envelope, lane: &Lane, body: &str) -> Result<(), Refusal> {
        let was_json = serde_json::from_slice::<IgnoredAny>(&envelope.readable_body()).is_ok();
        envelope.replace_body(body.to_owned());
        if lane.plain_name().is_none() && Kind::of(&envelope.routing_key).is_some() {
            if let Reading::Letter { refusal, .. } =
                Reading::of(envelope, lane, None, self.config())
            {
                return Err(refusal);
            }
        } else if was_json && let Err(error) = serde_json::from_str::<IgnoredAny>(body) {
            return Err(
                Refusal::new(Reason::Invalid, "the edited body is not valid JSON").with(error)
            );
        }
        Ok(())
    }

    /// A letter of a plain lane goes through that lane's first partition, and any other through a built-in lane.
    fn lane_for(&self, letter: &LetterRow, edit: &Edit) -> Lane {
        let by_key = Kind::of(edit.routing_key.as_ref().unwrap_or(&letter.routing_key));
        let Some(name) = &letter.lane else { return by_key.map_or(Lane::FLOWS, Kind::lane) };
        match self.config().lanes.get(name) {
            Some(settings) => settings.partitions(name).swap_remove(0),
            None => self.config().lane(name.clone().into()),
        }
    }

    fn input(
        &self,
        mut letter: StoredLetter,
        edit: &Edit,
        queues: &HashMap<String, bool>,
    ) -> Result<Input> {
        let mut envelope = envelope(&mut letter)?;
        envelope.drop_unreadable();
        let lane = self.lane_for(&letter.row, edit);
        let bad_edit =
            edit.body.as_ref().and_then(|body| self.edit_body(&mut envelope, &lane, body).err());
        envelope.routing_key = edit.routing_key.clone().unwrap_or(envelope.routing_key);
        let reading = match (letter.admitted, bad_edit, letter.row.queue) {
            (false, ..) => Reading::of(&envelope, &lane, None, self.config()),
            (true, Some(refusal), _) => refusal.into(),
            (true, None, None) if !self.config().serves(&lane.name) => {
                unknown_lane(lane.name.whole()).into()
            }
            (true, None, Some(queue)) if !queues[&queue] => {
                Refusal::new(Reason::Rejected, format!("queue {queue} no longer exists")).into()
            }
            (true, None, queue) => envelope
                .check_resendable()
                .map_or_else(Reading::from, |()| Reading::Admitted { queue }),
        };
        let approved = letter.row.reason == Reason::Ambiguous.as_str();
        Ok(Input::new(
            envelope,
            reading,
            Source::Replayed { letter: letter.row.id, approved },
            lane,
            self.config(),
        ))
    }
}
