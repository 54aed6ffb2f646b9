//! The settings that the rules read.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::message::{CommandRequest, Pointer, Shape, Signature, digest};

/// A duration as people write it: `5m`, `1500ms`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    /// A century. PostgreSQL's timestamps overflow far beyond it.
    const LONGEST: Self = Self::hours(24 * 36_525);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::seconds(hours * 3600)
    }

    pub fn as_seconds(self) -> f64 {
        self.0.as_secs_f64()
    }
}

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text).map(Self) {
            Ok(span) if span <= Self::LONGEST => Ok(span),
            Ok(_) => Err(format!("{text:?} is longer than 100 years")),
            Err(_) => Err(format!("{text:?} is not a duration such as \"5m\" or \"1500ms\"")),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

/// The `[flows]` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FlowSettings {
    pub id: Vec<Pointer>,
    pub ignore: Vec<Pointer>,
    pub memory: Span,
    pub stall_after: Span,
    pub finish_grace: Span,
    pub expire_after: Span,
    pub per_flow: BTreeMap<String, FlowOverrides>,
}

/// One `[flows.per_flow.NAME]` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowOverrides {
    pub id: Option<Vec<Pointer>>,
    pub ignore: Option<Vec<Pointer>>,
    pub memory: Option<Span>,
}

impl Default for FlowSettings {
    fn default() -> Self {
        Self {
            id: Vec::new(),
            ignore: Vec::new(),
            memory: Span::hours(7 * 24),
            stall_after: Span::hours(1),
            finish_grace: Span::seconds(60),
            expire_after: Span::hours(7 * 24),
            per_flow: BTreeMap::new(),
        }
    }
}

impl FlowSettings {
    pub fn shape(&self, flow_id: &str) -> Shape<'_> {
        let own = self.per_flow.get(flow_id);
        Shape {
            id: own.and_then(|own| own.id.as_ref()).unwrap_or(&self.id),
            ignore: own.and_then(|own| own.ignore.as_ref()).unwrap_or(&self.ignore),
        }
    }

    pub fn memory(&self, flow_id: &str) -> Span {
        self.per_flow.get(flow_id).and_then(|own| own.memory).unwrap_or(self.memory)
    }
}

/// The `[commands]` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandSettings {
    pub window: Span,
    pub windows: BTreeMap<String, Span>,
    /// Empty means every type.
    pub checked_types: Vec<String>,
    pub critical_types: Vec<String>,
    pub match_params: bool,
    pub skip_log_level: LogLevel,
    pub retention: Span,
}

/// How loudly a skipped command is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Off,
    Debug,
    Info,
    #[serde(alias = "warning")]
    Warn,
    Error,
}

impl Default for CommandSettings {
    fn default() -> Self {
        Self {
            window: Span::seconds(300),
            windows: BTreeMap::new(),
            checked_types: Vec::new(),
            critical_types: Vec::new(),
            match_params: true,
            skip_log_level: LogLevel::Debug,
            retention: Span::hours(30 * 24),
        }
    }
}

impl CommandSettings {
    /// Zero for a type that is not checked.
    pub fn window(&self, command_type: &str) -> Span {
        if self.checked_types.is_empty() || self.checked_types.iter().any(|t| t == command_type) {
            self.windows.get(command_type).copied().unwrap_or(self.window)
        } else {
            Span::seconds(0)
        }
    }

    /// Equal for the requests that the window compares.
    pub fn signature(&self, request: &CommandRequest) -> Signature {
        let params = if self.match_params { &request.params.as_bytes()[..] } else { &[] };
        Signature(digest(&[request.agent_id.as_bytes(), request.command_type.as_bytes(), params]))
    }
}
