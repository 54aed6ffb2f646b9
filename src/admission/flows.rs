//! A batch's records, pages, totals and job reports.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{Decided, Input, Source};
use crate::broker::Route;
use crate::cache::Cache;
use crate::config::Delivery;
use crate::fault::{Fault, Result};
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::message::event::Event;
use crate::message::{FlowMessage, ItemKey, LaneName, Refusal, RunName, RunToken};
use crate::outbox::{Entry, Output};
use crate::rules::claims::{Claim, Recall, Recalls, Verdict, fold_repeats};
use crate::rules::{Decision, FlowSettings, Runs};

/// The batch's messages for runs, each with the rules' verdict.
pub struct Claims<'a> {
    entered: Vec<Entered<'a>>,
    /// Those for closed runs, or with a bad parent link. They take no slot.
    refused: Vec<(usize, &'a FlowMessage, Refusal)>,
    /// The runs as they were read, unlocked, with this batch counted in.
    runs: Runs,
}

struct Entered<'a> {
    index: usize,
    input: &'a Input,
    message: &'a FlowMessage,
    in_subflow: bool,
    late: bool,
    /// Redis vouches that it is a repeat.
    is_marked: bool,
    /// PostgreSQL gave the verdict, which Redis should now learn.
    was_asked: bool,
    verdict: Verdict,
}

/// What Redis should be told after a commit.
#[derive(Default)]
pub struct Marks {
    admitted: Vec<(ItemKey, RunToken)>,
    /// These hold no slot, so no cleanup would find their keys.
    refused: Vec<ItemKey>,
}

impl<'a> Claims<'a> {
    pub async fn make(tx: &mut Tx, settings: &FlowSettings, inputs: &'a [Input]) -> Result<Self> {
        let messages = inputs.iter().filter_map(Input::flow);
        let named = messages.flat_map(|m| [Some(m.run), m.parent.as_ref().map(RunName::key)]);
        let runs = tx.load_runs(&Vec::from_iter(named.flatten().collect::<BTreeSet<_>>())).await?;
        let mut claims = Self { entered: Vec::new(), refused: Vec::new(), runs };
        claims.enter(tx, inputs);
        claims.claim_slots(tx).await?;
        claims.recall_ids(tx, settings).await?;
        for Entered { message, verdict, late, .. } in &mut claims.entered {
            claims.runs.enter(message).map_err(|_| Fault::Raced)?;
            *late = claims.runs.count(message, *verdict);
        }
        Ok(claims)
    }

    /// Refuses messages for closed runs and bad parent links, before they can take a slot.
    fn enter(&mut self, tx: &Tx, inputs: &'a [Input]) {
        let mut runs = self.runs.clone();
        for (index, input) in inputs.iter().enumerate() {
            let Some(message) = input.flow() else { continue };
            let token = runs.get(message.run).map(|run| tx.mark_token(run.token));
            match runs.enter(message) {
                Ok(in_subflow) => self.entered.push(Entered {
                    index,
                    input,
                    message,
                    in_subflow,
                    late: false,
                    is_marked: token.is_some() && input.mark == token,
                    was_asked: false,
                    verdict: Verdict::REPEAT,
                }),
                Err(refusal) => self.refused.push((index, message, refusal)),
            }
        }
    }

    /// Rule 1.
    async fn claim_slots(&mut self, tx: &mut Tx) -> Result<()> {
        let mut open = fold_repeats(self.entered.iter().map(|entered| entered.message).enumerate());
        open.retain(|&i| !self.entered[i].is_marked);
        open.iter().for_each(|&i| self.entered[i].was_asked = true);
        for claim in [Claim::First, Claim::Update] {
            let messages = open.iter().map(|&i| self.entered[i].message).collect();
            let won = match claim {
                Claim::First => tx.claim_slots(messages).await?,
                _ => tx.claim_revisions(messages).await?,
            };
            let winners =
                open.extract_if(.., |i| won.contains(&self.entered[*i].message.item.digest));
            for i in Vec::from_iter(winners) {
                self.entered[i].verdict.claim = claim;
            }
        }
        Ok(())
    }

    /// Rule 2.
    async fn recall_ids(&mut self, tx: &mut Tx, settings: &FlowSettings) -> Result<()> {
        let (mut reports, mut recalls, mut flow) = (Vec::new(), Vec::new(), None);
        for (at, Entered { message, in_subflow, verdict, .. }) in self.entered.iter().enumerate() {
            let flow_id = message.name.flow_id.as_str();
            if verdict.claim == Claim::Repeat || *in_subflow || settings.memory(flow_id).0.is_zero()
            {
                continue;
            }
            if let Some(id) = &message.item.id {
                // Neighbours mostly share a flow, and hashing its name is not free.
                let known = flow.filter(|(name, _)| *name == flow_id);
                let (_, key) =
                    *flow.insert(known.unwrap_or_else(|| (flow_id, RunName::flow_key(flow_id))));
                recalls.push(Recall { flow: key, id, message, at });
            } else if message.item.reports_on.is_some()
                && message.item.failed == (verdict.claim == Claim::First)
            {
                // A first report of failure, or the `ok` that supersedes one.
                reports.push(*message);
            }
        }
        tx.note_reports(&reports, settings).await?;
        let Recalls { firsts, unchanged, lasts } = Recalls::plan(recalls);
        let changed = tx.remember(&firsts, settings, false).await?;
        tx.remember(&lasts, settings, true).await?;
        let known = firsts.iter().filter(|recall| !changed.contains(&recall.message.public_id()));
        for at in known.map(|recall| recall.at).chain(unchanged) {
            self.entered[at].verdict.unchanged = true;
        }
        Ok(())
    }

    pub fn decided(&self, delivery: Delivery) -> Vec<Decided<'a>> {
        let mut decided = Vec::with_capacity(self.entered.len() + self.refused.len());
        for &Entered { index, input, message, late, verdict, .. } in &self.entered {
            let decision = verdict.decision(message.kind, late);
            let outputs =
                Vec::from_iter(decision.is_forward().then(|| forward(input, message, delivery)));
            decided.push(Decided { index, decision, about: about(message), outputs });
        }
        for &(index, message, ref refusal) in &self.refused {
            let decision = Decision::DeadLetter(refusal.clone());
            decided.push(Decided { index, decision, about: about(message), outputs: Vec::new() });
        }
        decided
    }

    /// Locks the runs and counts the messages into them, one by one. Returns the completions.
    ///
    /// Closing, completing and linking a run take the same locks. If that has changed a decision
    /// since the runs were read, the batch starts over.
    pub async fn count(self, tx: &mut Tx) -> Result<(Vec<Event>, Marks)> {
        let refused = self.refused.iter().map(|(_, message, _)| message.item.digest).collect();
        let mut marks = Marks { admitted: Vec::new(), refused };
        if self.entered.is_empty() {
            return Ok((Vec::new(), marks));
        }
        let keys: BTreeSet<_> = self.entered.iter().map(|entered| entered.message.run).collect();
        let mut runs = tx.lock_runs(&Vec::from_iter(keys), &self.runs).await?;
        for Entered { message, in_subflow, late, was_asked, verdict, .. } in self.entered {
            if runs.enter(message) != Ok(in_subflow) || runs.count(message, verdict) != late {
                return Err(Fault::Raced);
            }
            if let Some(run) = runs.get(message.run).filter(|_| was_asked) {
                marks.admitted.push((message.item.digest, tx.mark_token(run.token)));
            }
        }
        tx.save_runs(&runs).await?;
        Ok((runs.events, marks))
    }
}

fn forward<'a>(input: &'a Input, message: &FlowMessage, delivery: Delivery) -> Output<'a> {
    let route = match (delivery, input.source) {
        (Delivery::Exact, _) | (_, Source::Replayed { .. }) => Route::Exact,
        (Delivery::Direct, _) => Route::Direct,
    };
    let mut id = Uuid::encode_buffer();
    let id = message.public_id().0.hyphenated().encode_lower(&mut id);
    Output::Message(
        LaneName::FLOWS,
        Entry::new(route, Some(message.run), input.envelope.forward(id)),
    )
}

fn about(message: &FlowMessage) -> About<'_> {
    About {
        subject: Some((&message.item.subject).into()),
        item: Some(message.public_id()),
        run: Some(message.run),
        flow_id: Some((&message.name.flow_id).into()),
        run_id: Some((&message.name.run_id).into()),
        ..About::default()
    }
}

impl Marks {
    pub async fn write(self, cache: &Cache) {
        cache.settle(&self.admitted).await;
        if !self.refused.is_empty() {
            // If Redis is away, the keys expire by themselves.
            let _ = cache.forget(&[self.refused], false).await;
        }
    }
}
