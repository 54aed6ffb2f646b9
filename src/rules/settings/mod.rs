//! The settings that the rules read.

mod commands;
mod flows;
mod span;

pub use commands::{CommandSettings, LogLevel};
pub use flows::{FlowOverrides, FlowRules, FlowSettings, PerFlow};
pub use span::Span;
