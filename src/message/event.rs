//! The events that flowgate publishes on `NS.out`.

use std::borrow::Cow;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{CommandState, Expected, RunName};

/// An event's body. Its `event` field repeats the routing key, less the token of an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event")]
pub enum Event {
    #[serde(rename = "flow.completed")]
    FlowCompleted(Completed),
    #[serde(rename = "subflow.completed")]
    SubflowCompleted(Completed),
    #[serde(rename = "flow.stalled")]
    FlowStalled(Stalled),
    #[serde(rename = "flow.cleaned")]
    FlowCleaned(Cleaned),
    #[serde(rename = "command.skipped")]
    CommandSkipped(Skipped),
    #[serde(rename = "command.timed_out")]
    CommandTimedOut(TimedOut),
    #[serde(rename = "answer")]
    Answer(Answer),
}

impl Event {
    pub fn routing_key(&self) -> Cow<'static, str> {
        match self {
            Self::Answer(answer) => format!("answer.{}", answer.token).into(),
            _ => self.name().into(),
        }
    }

    /// Its `event` field.
    pub fn name(&self) -> &'static str {
        match self {
            Self::FlowCompleted(_) => "flow.completed",
            Self::SubflowCompleted(_) => "subflow.completed",
            Self::FlowStalled(_) => "flow.stalled",
            Self::FlowCleaned(_) => "flow.cleaned",
            Self::CommandSkipped(_) => "command.skipped",
            Self::CommandTimedOut(_) => "command.timed_out",
            Self::Answer(_) => "answer",
        }
    }

    /// The run that it is about, and that run's parent.
    pub fn run(&self) -> Option<(RunName, Option<&RunName>)> {
        match self {
            Self::FlowCompleted(event) | Self::SubflowCompleted(event) => {
                Some((RunName::new(&event.flow_id, &event.run_id), event.parent_run.as_ref()))
            }
            Self::FlowStalled(event) => Some((RunName::new(&event.flow_id, &event.run_id), None)),
            Self::FlowCleaned(event) => {
                Some((RunName::new(&event.flow_id, event.run_id.as_ref()?), None))
            }
            Self::CommandSkipped(_) | Self::CommandTimedOut(_) | Self::Answer(_) => None,
        }
    }

    pub fn id(&self) -> Uuid {
        match self {
            Self::FlowCompleted(event) | Self::SubflowCompleted(event) => event.event_id,
            Self::FlowStalled(event) => event.event_id,
            Self::FlowCleaned(event) => event.event_id,
            Self::CommandSkipped(event) => event.event_id,
            Self::CommandTimedOut(event) => event.event_id,
            Self::Answer(event) => event.event_id,
        }
    }
}

/// What a run has had so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub records: Counts,
    pub pages: Counts,
    pub jobs: JobCounts,
    /// Subflows that have completed.
    pub subflows: u64,
}

/// Records or pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Slots filled.
    pub seen: u64,
    pub forwarded: u64,
    pub duplicates: u64,
}

/// Jobs, each counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobCounts {
    pub ok: u64,
    pub failed: u64,
}

/// A run reached every count that it declared. Sent once, after the run's messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Completed {
    pub event_id: Uuid,
    pub flow_id: String,
    pub run_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run: Option<RunName>,
    pub started_at: DateTime<Utc>,
    pub completed_at: DateTime<Utc>,
    /// Empty for a run that finished without declaring a total.
    pub expected: Expected,
    /// An operator completed it.
    pub forced: bool,
    #[serde(flatten)]
    pub progress: Progress,
}

/// A run has been idle for `flows.stall_after`, or for `flows.finish_grace` with a dead letter. It can still complete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stalled {
    pub event_id: Uuid,
    pub flow_id: String,
    pub run_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run: Option<RunName>,
    pub started_at: DateTime<Utc>,
    pub idle_since: DateTime<Utc>,
    pub expected: Expected,
    #[serde(flatten)]
    pub progress: Progress,
    pub missing: Missing,
}

/// What keeps a run from completing. Each list holds at most 100 entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Missing {
    /// The run has not declared what it waits for.
    pub expected: bool,
    pub records: u64,
    pub pages: u64,
    pub jobs: u64,
    pub subflows: u64,
    /// Inclusive ranges of the records' `seq` that have not come.
    pub seq_gaps: Vec<[u64; 2]>,
    /// Inclusive ranges of page numbers that have not come.
    pub page_gaps: Vec<[u64; 2]>,
    pub open_subflows: Vec<RunName>,
    /// How many dead letters the run has.
    pub dead_letters: u64,
    pub dead_letter_ids: Vec<i64>,
}

/// A cleanup has finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cleaned {
    pub event_id: Uuid,
    pub flow_id: String,
    /// Null when the whole flow was cleaned.
    pub run_id: Option<String>,
    /// `finished`, `operator` or `expired`.
    pub trigger: String,
    pub cleaned_at: DateTime<Utc>,
    pub redis_keys_deleted: i64,
    pub database_entries_deleted: i64,
}

/// A command request was dropped as a duplicate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub event_id: Uuid,
    pub agent_id: String,
    pub command_type: String,
    /// The dropped request's id, if it had one.
    pub command_id: Option<String>,
    /// The id of the forwarded command that it repeats.
    pub duplicate_of: String,
    /// `command_id` or `window`.
    pub rule: String,
    pub skipped_at: DateTime<Utc>,
}

/// A command has had no final status within `commands.timeout`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimedOut {
    pub event_id: Uuid,
    pub command_id: String,
    pub agent_id: String,
    pub command_type: String,
    /// How far it had got.
    pub last_status: CommandState,
    pub admitted_at: DateTime<Utc>,
    pub timed_out_at: DateTime<Utc>,
}

/// What became of a command request that had the header `x-flowgate-answer`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub event_id: Uuid,
    /// The header's value. The routing key is `answer.` and then this.
    pub token: String,
    pub outcome: AnswerOutcome,
    /// The request's id. An accepted request that had none is given one.
    pub command_id: Option<String>,
    /// The id of the forwarded command that a skipped request repeats.
    pub duplicate_of: Option<String>,
}

/// Whether a request was forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AnswerOutcome {
    Accepted,
    Skipped,
}
