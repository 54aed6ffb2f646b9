//! The flags that choose rows of a list.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::message::{CommandState, Reason};
use crate::ops::{AuditFilter, CommandFilter, LetterFilter, Outcome, RunFilter, RunState, Window};
use crate::rules::Span;

/// Takes one of these values by its word.
fn one_of<T: Copy + Send + Sync + 'static>(
    values: &'static [T],
    word: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|&value| word(value))).try_map(move |given| {
        values
            .iter()
            .copied()
            .find(|&value| word(value) == given)
            .ok_or("it is not one of the values")
    })
}

#[derive(Args, Clone, Copy)]
pub struct Paging {
    /// At most this many rows; 0 for all [default: 50]
    #[arg(long, short = 'n')]
    pub limit: Option<u32>,
    /// Pass over this many rows first
    #[arg(long, default_value_t = 0)]
    offset: u32,
}

impl From<Paging> for Window {
    fn from(Paging { limit, offset }: Paging) -> Self {
        match limit.unwrap_or(50) {
            0 => Self { offset, ..Self::ALL },
            limit => Self { offset, limit },
        }
    }
}

#[derive(Args)]
pub struct AuditFlags {
    /// A record, page, job, command or message id; `#7` finds seq 7 of messages that have no id
    #[arg(long, visible_aliases = ["record", "page", "job", "command"])]
    id: Option<String>,
    /// Only this flow
    #[arg(long)]
    flow: Option<String>,
    /// Only this run
    #[arg(long)]
    run: Option<String>,
    /// Only this agent's commands
    #[arg(long)]
    agent: Option<String>,
    /// Only commands of this type
    #[arg(long = "type")]
    command_type: Option<String>,
    /// Only this plain lane
    #[arg(long)]
    lane: Option<String>,
    /// Only rows with this outcome
    #[arg(long, value_parser = one_of(&Outcome::OF_MESSAGES, Outcome::as_str))]
    outcome: Option<Outcome>,
    /// Only rows no older than this, such as 2h
    #[arg(long, value_name = "AGE")]
    since: Option<Span>,
    /// Only the messages that the statistics count
    #[arg(long)]
    counted: bool,
    /// Only rows before the one with this number
    #[arg(long, value_name = "ROW")]
    before: Option<i64>,
}

impl From<AuditFlags> for AuditFilter {
    fn from(flags: AuditFlags) -> Self {
        let AuditFlags {
            id,
            flow,
            run,
            agent,
            command_type,
            lane,
            outcome,
            since,
            counted,
            before,
        } = flags;
        Self { id, flow, run, agent, command_type, lane, outcome, since, counted, before }
    }
}

#[derive(Args)]
pub struct RunFlags {
    /// Only this flow's runs
    #[arg(long)]
    flow: Option<String>,
    /// Only runs in this state
    #[arg(long, value_parser = one_of(&RunState::ALL, RunState::as_str))]
    state: Option<RunState>,
    /// Only runs that are open or stalled
    #[arg(long)]
    incomplete: bool,
    /// Subflows too
    #[arg(long)]
    subflows: bool,
    /// Only the subflows of a run of this flow
    #[arg(long, value_name = "FLOW")]
    parent_flow: Option<String>,
    /// That run [default: default]
    #[arg(long, value_name = "RUN", requires = "parent_flow")]
    parent_run: Option<String>,
}

impl From<RunFlags> for RunFilter {
    fn from(
        RunFlags { flow, state, incomplete, subflows, parent_flow, parent_run }: RunFlags,
    ) -> Self {
        Self { flow, state, incomplete, subflows, parent_flow, parent_run }
    }
}

#[derive(Args)]
pub struct CommandFlags {
    /// Only this agent's commands
    #[arg(long)]
    agent: Option<String>,
    /// Only commands of this type
    #[arg(long = "type")]
    command_type: Option<String>,
    /// Only commands with this status
    #[arg(long, value_parser = one_of(&CommandState::ALL, CommandState::as_str))]
    status: Option<CommandState>,
}

impl From<CommandFlags> for CommandFilter {
    fn from(CommandFlags { agent, command_type, status }: CommandFlags) -> Self {
        Self { id: None, agent, command_type, status }
    }
}

#[derive(Args, Clone)]
pub struct LetterFlags {
    /// The letters with these ids
    #[arg(value_name = "ID")]
    pub ids: Vec<i64>,
    /// Those with this reason
    #[arg(long, value_parser = one_of(&Reason::ALL, Reason::as_str))]
    reason: Option<Reason>,
    /// Those with this cause, as the summary words it
    #[arg(long)]
    cause: Option<String>,
    /// Those of this flow
    #[arg(long)]
    flow: Option<String>,
    /// Those of this run
    #[arg(long)]
    run: Option<String>,
    /// Those of that run's subflows too
    #[arg(long, requires_all = ["flow", "run"])]
    subflows: bool,
    /// Those that name no run; with --flow and --run, those of them that came while it was open
    #[arg(long, conflicts_with = "subflows")]
    unnamed: bool,
    /// Those of this plain lane
    #[arg(long)]
    lane: Option<String>,
    /// Those no older than this, such as 2h
    #[arg(long, value_name = "AGE")]
    since: Option<Span>,
    /// Those with ids up to this one, which leaves out any that came after someone looked
    #[arg(long, value_name = "ID")]
    through: Option<i64>,
    /// Every letter
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
}

impl From<&LetterFlags> for LetterFilter {
    fn from(flags: &LetterFlags) -> Self {
        let LetterFlags {
            ids,
            reason,
            cause,
            flow,
            run,
            subflows,
            unnamed,
            lane,
            since,
            through,
            ..
        } = flags.clone();
        Self { ids, reason, cause, flow, run, subflows, unnamed, lane, since, through }
    }
}
