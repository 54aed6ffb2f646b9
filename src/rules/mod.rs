//! What becomes of a message, given what is already known. No I/O and no clock.

pub mod claims;
pub mod commands;
mod decision;
mod gaps;
mod run;
mod runs;
mod settings;

pub use decision::{Decision, NoEffect, Pass, Rule};
pub use gaps::Gaps;
pub use run::{Run, Tally};
pub use runs::{MAX_SUBFLOW_DEPTH, Runs};
pub use settings::{CommandSettings, FlowOverrides, FlowSettings, LogLevel, Span};
