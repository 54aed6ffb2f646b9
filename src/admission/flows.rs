//! A batch's records, pages, totals and job reports.

use std::collections::{BTreeSet, HashSet};

use super::{Decided, Input, Marks, Source};
use crate::cache::Mark;
use crate::config::Delivery;
use crate::fault::{Fault, Result};
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::message::{FlowMessage, Kind, MessageId, Refusal, RunName, SlotKey};
use crate::rules::filter::{Candidate, Filter, Slot, Verdict};
use crate::rules::{Decision, FlowSettings, RunEvent, Runs};

/// The batch's messages for runs, each with the rules' verdict.
pub struct Claims<'a> {
    judged: Vec<Judged<'a>>,
    /// Those for closed runs, or with a bad parent link. They take no slot.
    refused: Vec<(usize, &'a FlowMessage, Refusal)>,
    /// The runs as they were read, unlocked.
    runs_as_read: Runs,
    /// The same, with this batch counted in.
    runs: Runs,
    filter: Filter,
    /// The slots that were not taken on Redis's word.
    read_slots: HashSet<SlotKey>,
}

/// A message that its run has let in.
struct Entered<'a> {
    index: usize,
    input: &'a Input,
    candidate: Candidate<'a>,
}

struct Judged<'a> {
    entered: Entered<'a>,
    verdict: Verdict,
    late: bool,
}

impl<'a> Claims<'a> {
    pub async fn make(
        tx: &mut Tx,
        settings: &'a FlowSettings,
        inputs: &'a [Input],
    ) -> Result<Self> {
        let messages = inputs.iter().filter_map(Input::flow);
        let named = messages.flat_map(|m| [Some(m.run), m.parent.as_ref().map(RunName::key)]);
        let runs =
            tx.runs().load(&Vec::from_iter(named.flatten().collect::<BTreeSet<_>>())).await?;
        if let Some(run) = runs.restarting() {
            return Err(Fault::Busy(format!(
                "waiting for the cleanup of idle flow {:?} to end",
                run.flow_id
            )));
        }
        let mut claims = Self {
            judged: Vec::new(),
            refused: Vec::new(),
            runs_as_read: runs.clone(),
            runs,
            filter: Filter::new(tx.now()),
            read_slots: HashSet::new(),
        };
        let entered = claims.enter(settings, inputs);
        claims.load_rows(tx, &entered).await?;
        for entered in entered {
            let (message, verdict) =
                (entered.candidate.message, claims.filter.judge(&entered.candidate));
            claims.runs.enter(message).map_err(|_| Fault::Raced)?;
            let late = claims.runs.count(message, &verdict, &entered.input.lane.name);
            claims.judged.push(Judged { entered, verdict, late });
        }
        tx.filter().save(&claims.filter).await?;
        Ok(claims)
    }

    /// Refuses messages for closed runs and bad parent links, before they can take a slot.
    fn enter(&mut self, settings: &'a FlowSettings, inputs: &'a [Input]) -> Vec<Entered<'a>> {
        let (mut runs, mut entered) = (self.runs_as_read.clone(), Vec::new());
        for (index, input) in inputs.iter().enumerate() {
            let Some(message) = input.flow() else { continue };
            match runs.enter(message) {
                Ok(place) => {
                    let (rules, in_doubt) =
                        (settings.of(&message.name.flow_id), input.source == Source::InDoubt);
                    entered.push(Entered {
                        index,
                        input,
                        candidate: Candidate { message, rules, place, in_doubt },
                    });
                }
                Err(refusal) => self.refused.push((index, message, refusal)),
            }
        }
        entered
    }

    /// Loads what the rules need. A slot is not read if Redis vouches for each of its messages.
    async fn load_rows(&mut self, tx: &mut Tx, entered: &[Entered<'a>]) -> Result<()> {
        let with_slots =
            || entered.iter().filter(|entered| entered.candidate.message.kind != Kind::Expect);
        let unvouched = with_slots().filter(|entered| self.vouched_slot(tx, entered).is_none());
        self.read_slots = unvouched.map(|entered| entered.candidate.message.slot_key).collect();
        let mut to_read = Vec::new();
        for entered @ Entered { candidate, .. } in with_slots() {
            if self.read_slots.contains(&candidate.message.slot_key) {
                to_read.push(candidate);
            } else if let Some(slot) = self.vouched_slot(tx, entered) {
                self.filter.slots.load(candidate.slot_name(), slot, None);
            }
        }
        // A new run has no slots.
        let in_known_runs =
            || to_read.iter().filter(|one| self.runs_as_read.get(one.message.run).is_some());
        let own = in_known_runs().map(|one| one.slot_name()).collect();
        tx.filter().load_slots(&mut self.filter, own).await?;
        let further = in_known_runs().flat_map(|one| self.filter.further_slots(one)).collect();
        tx.filter().load_slots(&mut self.filter, further).await?;
        tx.filter()
            .load_memory(
                &mut self.filter,
                to_read.iter().filter_map(|one| one.memory_name()).collect(),
            )
            .await
    }

    /// The slot's row, if Redis knows that it holds this very content. A version needs PostgreSQL.
    fn vouched_slot(&self, tx: &Tx, entered: &Entered<'_>) -> Option<Slot> {
        let (message, mark) = (entered.candidate.message, entered.input.mark?);
        let token = tx.mark_token(self.runs_as_read.get(message.run)?.token);
        let item = message.item.routed_key();
        (message.item.version.is_none() && mark.vouches_for(token, item, tx.now()))
            .then(|| Slot { revision: mark.revision, ..Slot::new(item) })
    }

    pub fn decided(&self, delivery: Delivery) -> Vec<Decided<'a>> {
        let mut decided = Vec::with_capacity(self.judged.len() + self.refused.len());
        for Judged { entered: Entered { index, input, candidate }, verdict, late } in &self.judged {
            let message = candidate.message;
            let decision = verdict.decision(message.kind, *late);
            let output = decision
                .is_forward()
                .then(|| input.forward(verdict.id, Some(message.run), delivery));
            let about = About { against: verdict.against, ..about(message, verdict.id) };
            decided.push(Decided {
                index: *index,
                decision,
                about,
                outputs: Vec::from_iter(output),
            });
        }
        for &(index, message, ref refusal) in &self.refused {
            let (decision, about) =
                (Decision::DeadLetter(refusal.clone()), about(message, message.public_id(0)));
            decided.push(Decided { index, decision, about, outputs: Vec::new() });
        }
        decided
    }

    /// Locks the runs and counts the messages into them, one by one. Returns the completions.
    ///
    /// Closing, completing and linking a run take the same locks. If that has changed a decision
    /// since the runs were read, the batch starts over.
    pub async fn count(self, tx: &mut Tx, marks: &mut Marks) -> Result<Vec<RunEvent>> {
        marks.refused.extend(self.refused.iter().map(|(_, message, _)| message.slot_key));
        if self.judged.is_empty() {
            return Ok(Vec::new());
        }
        let keys: BTreeSet<_> =
            self.judged.iter().map(|judged| judged.entered.candidate.message.run).collect();
        let mut runs = tx.runs().lock(&Vec::from_iter(keys), &self.runs).await?;
        let is_as_read = |&(key, run): &(_, &crate::rules::Run)| {
            self.runs_as_read.get(key).is_some_and(|as_read| as_read.token == run.token)
        };
        let unchanged_runs: HashSet<_> =
            runs.iter().filter(is_as_read).map(|(key, _)| key).collect();
        let contested = runs.counted_since(&self.runs_as_read);
        if !contested.is_empty() {
            tx.filter().check_added_slots(&self.filter, &contested).await?;
        }
        for Judged { entered: Entered { candidate, input, .. }, verdict, late } in &self.judged {
            if runs.enter(candidate.message) != Ok(candidate.place)
                || runs.count(candidate.message, verdict, &input.lane.name) != *late
            {
                return Err(Fault::Raced);
            }
        }
        tx.runs().save(&runs).await?;

        for Judged { entered: Entered { candidate, .. }, .. } in &self.judged {
            let (message, name) = (candidate.message, candidate.slot_name());
            // A slot that was only read may have been replaced since, which changed its run's token.
            let is_current =
                unchanged_runs.contains(&message.run) || self.filter.slots.is_changed(&name);
            if is_current
                && self.read_slots.contains(&message.slot_key)
                && let Some(slot @ Slot { is_keyless: false, is_forgotten: false, .. }) =
                    self.filter.slots.get(&name)
                && let Some(run) = runs.get(message.run)
            {
                let mark =
                    Mark::new(tx.mark_token(run.token), slot.item, slot.revision, slot.expires_at);
                marks.filled.insert(message.slot_key, mark);
            }
        }
        Ok(runs.events)
    }
}

fn about(message: &FlowMessage, id: MessageId) -> About<'_> {
    About {
        subject: Some((&message.item.subject).into()),
        item: Some(id),
        flow_id: Some((&message.name.flow_id).into()),
        run_id: Some((&message.name.run_id).into()),
        ..About::default()
    }
}
