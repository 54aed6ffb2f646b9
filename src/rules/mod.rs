//! What becomes of a message, given what is already known. No I/O and no clock.

pub mod commands;
mod decision;
pub mod filter;
mod gaps;
mod rows;
mod run;
mod runs;
mod settings;

pub use decision::{Decision, NoEffect, Pass, Rule};
pub use gaps::Gaps;
pub use rows::{Rows, Stamp};
pub use run::{Run, RunEvent, Tally};
pub use runs::{MAX_SUBFLOW_DEPTH, Runs};
pub use settings::{
    CommandSettings, FlowOverrides, FlowRules, FlowSettings, LogLevel, PerFlow, Span,
};
