//! The bodies that producers publish to `NS.in`. Serialize them with `serde_json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A string or an integer of up to 256 bytes. `33` and `"33"` are the same id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Id {
    Text(String),
    Number(i64),
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<i64> for Id {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

/// Names a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunRef {
    pub flow_id: Id,
    /// `default` when absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Id>,
}

/// The fields that every record, page, total and job report may carry.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InRun {
    pub flow_id: Id,
    /// `default` when absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Expected>,
    /// Makes the run a subflow of another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run: Option<RunRef>,
}

impl InRun {
    pub fn new(flow_id: impl Into<Id>, run_id: impl Into<Id>) -> Self {
        Self {
            flow_id: flow_id.into(),
            run_id: Some(run_id.into()),
            expected: None,
            parent_run: None,
        }
    }
}

/// What a run waits for. It names every kind at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Jobs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subflows: Option<u64>,
}

/// How many job reports a run waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Jobs {
    /// One for each forwarded record, with the record's `x-flowgate-id` as its `job_id`.
    Forwarded,
    #[serde(untagged)]
    Count(u64),
}

/// `flow.record`: one record of a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    #[serde(flatten)]
    pub run: InRun,
    /// Lets an unchanged record be dropped in later runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_id: Option<Id>,
    /// The record's place in the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<Id>,
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// `flow.page`: one page of a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    #[serde(flatten)]
    pub run: InRun,
    /// A number or a cursor.
    pub page: Id,
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// `flow.expect`: declares what a run waits for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Expect {
    #[serde(flatten)]
    pub run: RunRef,
    pub expected: Expected,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run: Option<RunRef>,
}

/// `flow.job`: a report from downstream.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    #[serde(flatten)]
    pub run: InRun,
    pub job_id: Id,
    #[serde(default)]
    pub status: JobStatus,
}

/// How a job ended. `ok` supersedes `failed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    #[default]
    Ok,
    Failed,
}

/// `flow.finished`: asks for a run, or without `run_id` a whole flow, to be cleaned up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub flow_id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Id>,
    /// Close at once instead of waiting for completion.
    #[serde(default)]
    pub abort: bool,
}

/// `command.request`: a command for an agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandRequest {
    pub agent_id: Id,
    pub command_type: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Value>,
    /// The AMQP `message_id` when absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_id: Option<Id>,
    /// Sent by hand: skips the window.
    #[serde(default)]
    pub force: bool,
    /// Must not wait: skips the window.
    #[serde(default)]
    pub critical: bool,
}

/// `command.status`: moves a forwarded command on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandStatus {
    pub command_id: Id,
    pub status: CommandState,
}

/// Where a command stands. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum CommandState {
    Pending,
    Sent,
    Running,
    Completed,
    Failed,
    TimedOut,
    Cancelled,
}

impl CommandState {
    pub const ALL: [Self; 7] = [
        Self::Pending,
        Self::Sent,
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::TimedOut,
        Self::Cancelled,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Sent => "sent",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
        }
    }
}
