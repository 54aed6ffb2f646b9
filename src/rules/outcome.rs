//! What became of a message, in one word.

use serde::{Deserialize, Serialize};

/// The `outcome` of an audit row, or of a replay or discard.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, sqlx::Type,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Outcome {
    Forwarded,
    Duplicate,
    /// A total, job report, status or cleanup request took effect.
    Applied,
    Ignored,
    DeadLetter,
    Discarded,
    /// An operator completed the run.
    Completed,
    TimedOut,
    /// One of flowgate's queues was found deleted.
    Lost,
    Forgotten,
    Erased,
    /// The replayed message is in the outbox, and no worker has sent it yet.
    Queued,
    /// A consumer's queue refuses the replayed message for now.
    Parked,
    /// The letter was not there.
    Gone,
}

impl Outcome {
    /// Those that messages have in the audit trail.
    pub const OF_MESSAGES: [Self; 7] = [
        Self::Forwarded,
        Self::Duplicate,
        Self::Applied,
        Self::Ignored,
        Self::DeadLetter,
        Self::Discarded,
        Self::TimedOut,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Duplicate => "duplicate",
            Self::Applied => "applied",
            Self::Ignored => "ignored",
            Self::DeadLetter => "dead_letter",
            Self::Discarded => "discarded",
            Self::Completed => "completed",
            Self::TimedOut => "timed_out",
            Self::Lost => "lost",
            Self::Forgotten => "forgotten",
            Self::Erased => "erased",
            Self::Queued => "queued",
            Self::Parked => "parked",
            Self::Gone => "gone",
        }
    }
}
