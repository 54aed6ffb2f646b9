//! The rules for records, pages and job reports, applied to one message after another.
//!
//! 1. A message that is older than the newest version under its id is stale (`memory.rs`).
//! 2. Rule 1 compares it with its slot in the run (`slots.rs`).
//! 3. Rule 2 compares it with what was last forwarded under its id (`memory.rs`).
//!
//! The caller loads the rows that the messages name, and afterwards stores those that have changed.

mod memory;
mod plain;
mod slots;

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};

pub use memory::{Memory, MemoryName};
pub use slots::{Claim, Slot, SlotName};

use super::rows::Rows;
use super::{Decision, FlowRules, Pass, Rule};
use crate::message::{FlowMessage, Kind, MessageId};

/// What is known of a message's run when its turn comes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub in_subflow: bool,
    /// The run has neither a run id nor a total.
    pub is_endless: bool,
    /// Version 1 began the run, so some of its slots may match any routing key.
    pub has_keyless_slots: bool,
    pub has_erased_slots: bool,
}

/// A message, with all that its verdict depends on besides the stored rows.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub message: &'a FlowMessage,
    pub rules: FlowRules<'a>,
    pub place: Place,
    /// It is redelivered, and version 1 may have admitted it.
    pub in_doubt: bool,
}

/// The rules' answer for one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub claim: Claim,
    /// Its `x-flowgate-id`.
    pub id: MessageId,
    pub duplicate: Option<Rule>,
    /// The forwarded message that rule 2 or its version compared it with.
    pub against: Option<MessageId>,
    /// How many rows it adds to its run's slots.
    pub rows_added: i64,
    /// A slot's content is replaced, so what Redis knows of the run's slots is void.
    pub replaces_content: bool,
}

impl Verdict {
    pub fn new(claim: Claim, id: MessageId) -> Self {
        let duplicate = (claim == Claim::Repeat).then_some(Rule::SameSlot);
        Self { claim, id, duplicate, against: None, rows_added: 0, replaces_content: false }
    }

    /// `late` says that the run had completed.
    pub fn decision(&self, kind: Kind, late: bool) -> Decision {
        match &self.duplicate {
            _ if kind == Kind::Expect => Decision::Apply,
            Some(rule) => Decision::Duplicate(rule.clone()),
            None if kind == Kind::Job => Decision::Apply,
            None if late => Decision::Forward(Pass::Late),
            None if self.claim == Claim::First => Decision::Forward(Pass::New),
            None => Decision::Forward(Pass::Update),
        }
    }

    /// Whether it brings its run any nearer to an end.
    pub fn is_progress(&self) -> bool {
        self.claim == Claim::First || self.duplicate.is_none()
    }
}

/// The stored rows that a batch names, as its messages leave them.
#[derive(Debug)]
pub struct Filter {
    now: DateTime<Utc>,
    pub slots: Rows<SlotName, Slot>,
    pub memory: Rows<MemoryName, Memory>,
    /// Forwarded records whose job has failed. Rule 2 passes over the memory of them.
    pub failed: HashSet<MessageId>,
    /// The batch's reports on forwarded records: until when each counts as failed, or `None` for `ok`.
    pub reports: HashMap<MessageId, Option<DateTime<Utc>>>,
}

impl Filter {
    pub fn new(now: DateTime<Utc>) -> Self {
        Self {
            now,
            slots: Rows::default(),
            memory: Rows::default(),
            failed: HashSet::new(),
            reports: HashMap::new(),
        }
    }

    pub fn judge(&mut self, candidate: &Candidate<'_>) -> Verdict {
        let message = candidate.message;
        if message.kind == Kind::Expect {
            return Verdict::new(Claim::Repeat, message.public_id(0));
        }
        let newest = self.newest_version(candidate);
        if let (Some(version), Some((newest, against))) = (&message.item.version, &newest)
            && version.is_older_than(newest)
        {
            let duplicate =
                Some(Rule::Stale { version: version.to_string(), newest: newest.to_string() });
            return Verdict { duplicate, against: Some(*against), ..self.fill_slot(candidate) };
        }
        // Another run may have changed the id since, and this version is newer than that change.
        let is_newer = message.item.version.as_ref().zip(newest.as_ref());
        let is_change_back = is_newer
            .is_some_and(|(version, (newest, _))| newest.is_older_than(version))
            && self.differs_from_memory(candidate);
        let mut verdict = self.claim_slot(candidate, is_change_back);
        if verdict.claim != Claim::Repeat {
            self.compare_with_memory(candidate, &mut verdict);
            self.note_report(candidate, verdict.claim);
        }
        self.note_version(candidate, &mut verdict);
        verdict
    }
}

#[cfg(test)]
mod tests;
