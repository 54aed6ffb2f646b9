//! What becomes of a message, given what is already known. No I/O and no clock.

pub mod claims;
pub mod commands;
mod gaps;
mod outcome;
mod run;
mod runs;
mod settings;

pub use gaps::Gaps;
pub use outcome::{Outcome, Pass, Rule};
pub use run::{Run, Tally};
pub use runs::{MAX_SUBFLOW_DEPTH, Runs};
pub use settings::{CommandSettings, FlowOverrides, FlowSettings, LogLevel, Span};
