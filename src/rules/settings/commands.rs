//! The `[commands]` table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Span;
use crate::message::{CommandRequest, Ignored, Signature, digest};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandSettings {
    pub window: Span,
    pub windows: BTreeMap<String, Span>,
    /// Empty means every type.
    pub checked_types: Vec<String>,
    pub critical_types: Vec<String>,
    pub match_params: bool,
    pub ignore: Vec<Ignored>,
    pub timeout: Option<Span>,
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
            ignore: Vec::new(),
            timeout: None,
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
