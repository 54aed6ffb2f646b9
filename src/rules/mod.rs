//! What becomes of a message, given what is already known. No I/O and no clock.

pub mod cleanup;
pub mod commands;
mod decision;
pub mod filter;
mod gaps;
mod outcome;
mod rows;
mod run;
mod runs;
mod settings;

pub use decision::{Decision, NoEffect, Pass, Rule};
pub use gaps::Gaps;
pub use outcome::Outcome;
pub use rows::Stamp;
pub use run::{Run, RunEvent, RunState, Tally};
pub use runs::Runs;
pub use settings::{
    CommandSettings, FlowOverrides, FlowRules, FlowSettings, LogLevel, PerFlow, Span,
};
