//! Why a message becomes a dead letter.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The class of a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Reason {
    Invalid,
    TooLarge,
    UnknownRoute,
    RunClosed,
    Failed,
    Ambiguous,
    Unroutable,
    Rejected,
    Expired,
    Dropped,
    CommandEnded,
}

impl Reason {
    pub const ALL: [Self; 11] = [
        Self::Invalid,
        Self::TooLarge,
        Self::UnknownRoute,
        Self::RunClosed,
        Self::Failed,
        Self::Ambiguous,
        Self::Unroutable,
        Self::Rejected,
        Self::Expired,
        Self::Dropped,
        Self::CommandEnded,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::TooLarge => "too_large",
            Self::UnknownRoute => "unknown_route",
            Self::RunClosed => "run_closed",
            Self::Failed => "failed",
            Self::Ambiguous => "ambiguous",
            Self::Unroutable => "unroutable",
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Dropped => "dropped",
            Self::CommandEnded => "command_ended",
        }
    }
}

/// A reason with the sentence that an operator reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// The part that like faults share, by which summaries group them.
    pub cause: String,
    particulars: Option<String>,
}

impl Refusal {
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into(), particulars: None }
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(Reason::Invalid, cause)
    }

    pub fn too_large(cause: impl Into<String>) -> Self {
        Self::new(Reason::TooLarge, cause)
    }

    /// Adds what is particular to this message, cut to a length that a table can show.
    #[must_use]
    pub fn with(mut self, particulars: impl fmt::Display) -> Self {
        let text = particulars.to_string();
        let kept = &text[..text.floor_char_boundary(300)];
        self.particulars = Some(kept.replace('\0', "\\0"));
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.particulars.iter().try_for_each(|text| write!(f, ": {text}"))
    }
}

impl std::error::Error for Refusal {}
