//! A batch's records, pages, totals and job reports.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::Marks;
use crate::fault::{Fault, Result};
use crate::ledger::Tx;
use crate::message::event::Event;
use crate::message::{FlowMessage, Reason, RunName};
use crate::rules::claims::{Claim, Recall, Recalls, Verdict, fold_repeats};
use crate::rules::{FlowSettings, Outcome, Rule, Runs};
use crate::worker::input::{Input, Source};

/// The messages that their runs let in, each with the rules' verdict.
pub struct Claims<'a> {
    entered: Vec<Entered<'a>>,
    /// The runs as they were read, unlocked, with this batch's links added.
    snapshot: Runs,
    links_runs: bool,
    refused: Vec<Uuid>,
}

struct Entered<'a> {
    /// Its position among the inputs.
    at: usize,
    message: &'a FlowMessage,
    in_subflow: bool,
    late: bool,
    /// Redis vouches that it is a repeat.
    is_settled: bool,
    /// PostgreSQL gave the verdict, which Redis should now learn.
    was_asked: bool,
    verdict: Verdict,
}

impl<'a> Claims<'a> {
    pub async fn make(
        tx: &mut Tx,
        settings: &FlowSettings,
        now: DateTime<Utc>,
        inputs: &'a [Input],
        outcomes: &mut [Outcome],
    ) -> Result<Self> {
        let mut claims = Self::enter(tx, now, inputs, outcomes).await?;
        claims.apply_rule_1(tx).await?;
        claims.apply_rule_2(tx, settings).await?;
        for entered in &claims.entered {
            outcomes[entered.at] = entered.verdict.outcome(entered.message.kind, entered.late);
        }
        Ok(claims)
    }

    pub fn links_runs(&self) -> bool {
        self.links_runs
    }

    /// Refuses messages for closed runs and bad parent links, before they can take a slot.
    async fn enter(
        tx: &mut Tx,
        now: DateTime<Utc>,
        inputs: &'a [Input],
        outcomes: &mut [Outcome],
    ) -> Result<Self> {
        let messages =
            || inputs.iter().enumerate().filter_map(|(at, input)| Some((at, input, input.flow()?)));
        let named =
            messages().flat_map(|(.., m)| [Some(m.run), m.parent.as_ref().map(RunName::key)]);
        let named = Vec::from_iter(named.flatten().collect::<BTreeSet<_>>());
        let snapshot =
            if named.is_empty() { Runs::new([], now) } else { tx.load_runs(&named, now).await? };
        let mut claims = Self {
            entered: Vec::with_capacity(inputs.len()),
            snapshot,
            links_runs: false,
            refused: Vec::new(),
        };
        let mut stragglers = Vec::new();
        for (at, input, message) in messages() {
            let run = claims.snapshot.get(message.run);
            let is_settled = run.is_some_and(|run| input.mark == Some(run.token));
            let late = run.is_some_and(|run| run.completed_at.is_some());
            claims.links_runs |=
                message.parent.is_some() && run.is_none_or(|run| run.parent.is_none());
            match claims.snapshot.enter(message) {
                Ok(in_subflow) => {
                    claims.entered.push(Entered {
                        at,
                        message,
                        in_subflow,
                        late,
                        is_settled,
                        was_asked: false,
                        verdict: Verdict::REPEAT,
                    });
                }
                Err(refusal) => {
                    if refusal.reason == Reason::RunClosed && input.source == Source::Redelivered {
                        stragglers.push((at, message));
                    }
                    claims.refused.push(message.item.digest);
                    outcomes[at] = Outcome::DeadLetter(refusal);
                }
            }
        }
        // A worker that froze before its acknowledgement gives its messages back only after the
        // heartbeat timeout. Their run may be closed by then, and that is no fault of theirs.
        let known = tx
            .admitted_before(&Vec::from_iter(stragglers.iter().map(|straggler| straggler.1)))
            .await?;
        for (at, _) in
            stragglers.into_iter().filter(|(_, message)| known.contains(&message.public_id()))
        {
            outcomes[at] = Outcome::Duplicate(Rule::SameSlot);
        }
        Ok(claims)
    }

    async fn apply_rule_1(&mut self, tx: &mut Tx) -> Result<()> {
        let mut open = fold_repeats(self.entered.iter().map(|entered| entered.message).enumerate());
        open.retain(|&i| !self.entered[i].is_settled);
        open.iter().for_each(|&i| self.entered[i].was_asked = true);
        for claim in [Claim::First, Claim::Update] {
            let messages = open.iter().map(|&i| self.entered[i].message).collect();
            let won = match claim {
                Claim::First => tx.claim_slots(messages).await?,
                _ => tx.claim_revisions(messages).await?,
            };
            let winners =
                open.extract_if(.., |i| won.contains(&self.entered[*i].message.item.digest));
            winners
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|i| self.entered[i].verdict.claim = claim);
        }
        Ok(())
    }

    async fn apply_rule_2(&mut self, tx: &mut Tx, settings: &FlowSettings) -> Result<()> {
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

    /// Locks the runs and counts the messages into them, one by one. Returns the completions.
    ///
    /// Closing a run and linking it take the same locks. If either happened since the snapshot,
    /// the verdicts may be wrong, and the batch starts over.
    pub async fn count(
        self,
        tx: &mut Tx,
        now: DateTime<Utc>,
        first_audit_row: i64,
    ) -> Result<(Vec<Event>, Marks)> {
        let mut marks = Marks { settled: Vec::new(), refused: self.refused };
        if self.entered.is_empty() {
            return Ok((Vec::new(), marks));
        }
        let keys = Vec::from_iter(
            self.entered.iter().map(|entered| entered.message.run).collect::<BTreeSet<_>>(),
        );
        let mut runs = tx.lock_runs(&keys, &self.snapshot, now).await?;
        let mut newly_late = Vec::new();
        for Entered { message, in_subflow, late, was_asked, verdict, .. } in self.entered {
            if runs.enter(message) != Ok(in_subflow) {
                return Err(Fault::Raced);
            }
            let is_late = runs.count(message, verdict);
            if is_late
                && !late
                && matches!(verdict.outcome(message.kind, late), Outcome::Forwarded(_))
            {
                newly_late.push(message);
            }
            if was_asked {
                marks
                    .settled
                    .extend(runs.get(message.run).map(|run| (message.item.digest, run.token)));
            }
        }
        tx.save_runs(&runs).await?;
        tx.mark_late(first_audit_row, &newly_late).await?;
        Ok((runs.events, marks))
    }
}
