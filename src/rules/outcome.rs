//! What became of a message, in the words of the audit trail.

use crate::message::Refusal;

/// The answer for one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Forwarded(Pass),
    Duplicate(Rule),
    /// A total, job report, status or cleanup request took effect.
    Applied,
    /// It changed nothing, for the reason given.
    Ignored(&'static str),
    DeadLetter(Refusal),
}

/// Why a message passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    New,
    /// Its slot had other content before.
    Update,
    /// Its run had already completed.
    Late,
    Forced,
    Critical,
    /// An operator sent a dead letter on.
    Replayed,
}

/// Why a message is a duplicate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Its slot in this run has already had this content.
    SameSlot,
    /// It equals what was last forwarded under its id.
    Unchanged,
    /// A command with this id was forwarded.
    CommandId(String),
    /// This equal command is still open, and recent.
    Window(String),
}

impl Outcome {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Forwarded(_) => "forwarded",
            Self::Duplicate(_) => "duplicate",
            Self::Applied => "applied",
            Self::Ignored(_) => "ignored",
            Self::DeadLetter(_) => "dead_letter",
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Forwarded(Pass::New) | Self::Applied => "new",
            Self::Forwarded(Pass::Update) => "update",
            Self::Forwarded(Pass::Late) => "late",
            Self::Forwarded(Pass::Forced) => "forced",
            Self::Forwarded(Pass::Critical) => "critical",
            Self::Forwarded(Pass::Replayed) => "replayed",
            Self::Duplicate(Rule::SameSlot) => "same_slot",
            Self::Duplicate(Rule::Unchanged) => "unchanged",
            Self::Duplicate(Rule::CommandId(_)) => "command_id",
            Self::Duplicate(Rule::Window(_)) => "window",
            Self::Ignored(reason) => reason,
            Self::DeadLetter(refusal) => refusal.reason.as_str(),
        }
    }

    /// The command that a skipped request repeats.
    pub fn duplicate_of(&self) -> Option<&str> {
        match self {
            Self::Duplicate(Rule::CommandId(id) | Rule::Window(id)) => Some(id),
            _ => None,
        }
    }
}
