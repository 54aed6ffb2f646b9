//! What becomes of a message, and the audit trail's words for it.

use super::Outcome;
use crate::message::Refusal;

/// The answer for one message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Forward(Pass),
    Duplicate(Rule),
    /// A total, job report, status or cleanup request takes effect.
    Apply,
    Ignore(NoEffect),
    DeadLetter(Refusal),
}

/// Why a message passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    New,
    /// Its slot had other content before.
    Update,
    /// Its run had already completed.
    Late,
    /// In a plain lane, it lacks a part of its id.
    NoId,
    Forced,
    Critical,
    /// An operator sent a dead letter on.
    Replayed,
}

/// Why a message is a duplicate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Its slot in this run has this content already.
    SameSlot,
    /// It equals what was last forwarded under its id.
    Unchanged,
    /// A newer version has been seen under its id.
    Stale { version: String, newest: String },
    /// In a plain lane, its id was forwarded within the window.
    SameId,
    /// A command with this id was forwarded.
    CommandId(String),
    /// This equal command is still open, and recent.
    Window(String),
}

/// Why a message changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoEffect {
    UnknownCommand,
    /// The command had already got that far.
    NoChange,
    AlreadyFinished,
}

impl Decision {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Forward(_) => Outcome::Forwarded,
            Self::Duplicate(_) => Outcome::Duplicate,
            Self::Apply => Outcome::Applied,
            Self::Ignore(_) => Outcome::Ignored,
            Self::DeadLetter(_) => Outcome::DeadLetter,
        }
    }

    /// The audit trail's `reason`.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Forward(Pass::New) | Self::Apply => "new",
            Self::Forward(Pass::Update) => "update",
            Self::Forward(Pass::Late) => "late",
            Self::Forward(Pass::NoId) => "no_id",
            Self::Forward(Pass::Forced) => "forced",
            Self::Forward(Pass::Critical) => "critical",
            Self::Forward(Pass::Replayed) => "replayed",
            Self::Duplicate(Rule::SameSlot) => "same_slot",
            Self::Duplicate(Rule::Unchanged) => "unchanged",
            Self::Duplicate(Rule::Stale { .. }) => "stale",
            Self::Duplicate(Rule::SameId) => "same_id",
            Self::Duplicate(Rule::CommandId(_)) => "command_id",
            Self::Duplicate(Rule::Window(_)) => "window",
            Self::Ignore(NoEffect::UnknownCommand) => "unknown_command",
            Self::Ignore(NoEffect::NoChange) => "no_change",
            Self::Ignore(NoEffect::AlreadyFinished) => "already_finished",
            Self::DeadLetter(refusal) => refusal.reason.as_str(),
        }
    }

    pub fn is_forward(&self) -> bool {
        matches!(self, Self::Forward(_))
    }

    /// The command that a skipped request repeats.
    pub fn duplicate_of(&self) -> Option<&str> {
        match self {
            Self::Duplicate(Rule::CommandId(id) | Rule::Window(id)) => Some(id),
            _ => None,
        }
    }
}
