//! The two rules for records and pages, as far as one batch can settle them by itself.
//!
//! The ledger answers for the first message of each slot and each id. These functions choose what
//! to ask it, and work out the rest of the batch from its answers.

use std::collections::HashSet;

use super::{Decision, Pass, Rule};
use crate::message::{FlowKey, FlowMessage, Key, Kind};

/// Rule 1's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The first content of its slot.
    First,
    /// Content that its slot has not had.
    Update,
    Repeat,
}

/// Both rules' answer for one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub claim: Claim,
    /// Rule 2 knows this content under this id.
    pub unchanged: bool,
}

impl Verdict {
    pub const REPEAT: Self = Self { claim: Claim::Repeat, unchanged: false };

    pub fn decision(self, kind: Kind, late: bool) -> Decision {
        match self.claim {
            _ if kind == Kind::Expect => Decision::Apply,
            Claim::Repeat => Decision::Duplicate(Rule::SameSlot),
            _ if kind == Kind::Job => Decision::Apply,
            _ if self.unchanged => Decision::Duplicate(Rule::Unchanged),
            _ if late => Decision::Forward(Pass::Late),
            Claim::First => Decision::Forward(Pass::New),
            Claim::Update => Decision::Forward(Pass::Update),
        }
    }
}

/// The positions of the messages that are the first of their slot and content in the batch.
pub fn fold_repeats<'a>(messages: impl Iterator<Item = (usize, &'a FlowMessage)>) -> Vec<usize> {
    let mut seen = HashSet::with_capacity(messages.size_hint().1.unwrap_or(0));
    let items = messages.filter(|(_, message)| message.kind != Kind::Expect);
    items.filter(|(_, message)| seen.insert(message.item.digest)).map(|(at, _)| at).collect()
}

/// One message that rule 2 must judge.
#[derive(Clone, Copy, Debug)]
pub struct Recall<'a> {
    pub flow: FlowKey,
    pub id: &'a Key,
    pub message: &'a FlowMessage,
    /// Its position in the batch.
    pub at: usize,
}

/// Rule 2 for a batch in which an id may come several times.
#[derive(Debug, Default)]
pub struct Recalls<'a> {
    /// Each id's first message, in lock order. Only the stored memory can judge these.
    pub firsts: Vec<Recall<'a>>,
    /// Later messages that equal the one before them.
    pub unchanged: Vec<usize>,
    /// The last change to each id that changed again within the batch.
    pub lasts: Vec<Recall<'a>>,
}

impl<'a> Recalls<'a> {
    /// Whether or not a message passes, the memory holds its content afterwards. So each later
    /// message of an id need only be compared with the one before it.
    pub fn plan(mut recalls: Vec<Recall<'a>>) -> Self {
        recalls.sort_unstable_by_key(|recall| (recall.flow, recall.id, recall.at));
        let mut plan = Self::default();
        for chain in recalls.chunk_by(|a, b| (a.flow, a.id) == (b.flow, b.id)) {
            plan.firsts.push(chain[0]);
            let mut last_change = None;
            for (before, recall) in chain.iter().zip(&chain[1..]) {
                if before.message.item.content == recall.message.item.content {
                    plan.unchanged.push(recall.at);
                } else {
                    last_change = Some(*recall);
                }
            }
            plan.lasts.extend(last_change);
        }
        plan
    }
}
