//! Routing keys, and the input queue that each one leads to.

use std::borrow::Cow;

use super::{Lane, LaneName};

/// An input queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Queue {
    Flows,
    Commands,
    Cleanup,
    Dead,
    /// The one queue of a lane, or of a partition, that the settings add.
    Added(LaneName),
}

impl Queue {
    pub const BUILT_IN: [Self; 4] = [Self::Flows, Self::Commands, Self::Cleanup, Self::Dead];

    /// The queue's name after the namespace.
    pub fn name(&self) -> Cow<'static, str> {
        match self {
            Self::Flows => "flows".into(),
            Self::Commands => "commands".into(),
            Self::Cleanup => "cleanup".into(),
            Self::Dead => "dead".into(),
            Self::Added(lane) => format!("lane.{lane}").into(),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("lane.") {
            Some(lane) => Some(Self::Added(lane.to_owned().into())),
            None => Self::BUILT_IN.into_iter().find(|queue| queue.name() == name),
        }
    }

    /// Whether admitting its messages can put any in the outbox.
    pub fn feeds_outbox(&self) -> bool {
        !matches!(self, Self::Cleanup | Self::Dead)
    }

    /// A flows lane that the settings add takes `flow.finished` in its one queue too.
    pub fn takes(&self, kind: Kind) -> bool {
        match self {
            Self::Added(_) => kind.lane() == Lane::FLOWS,
            _ => *self == kind.queue(),
        }
    }
}

/// What a routing key says a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Record,
    Page,
    Expect,
    Job,
    Finished,
    Request,
    Status,
    /// Any message of a plain lane, whatever its routing key.
    Plain,
}

impl Kind {
    /// The kinds that a routing key can name.
    pub const ALL: [Self; 7] = [
        Self::Record,
        Self::Page,
        Self::Expect,
        Self::Job,
        Self::Finished,
        Self::Request,
        Self::Status,
    ];

    pub fn of(routing_key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| {
            routing_key
                .strip_prefix(kind.routing_key())
                .is_some_and(|rest| rest.is_empty() || kind.may_go_on() && rest.starts_with('.'))
        })
    }

    pub fn routing_key(self) -> &'static str {
        match self {
            Self::Record => "flow.record",
            Self::Page => "flow.page",
            Self::Expect => "flow.expect",
            Self::Job => "flow.job",
            Self::Finished => "flow.finished",
            Self::Request => "command.request",
            Self::Status => "command.status",
            Self::Plain => "#",
        }
    }

    /// The word for it in the audit trail and in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Page => "page",
            Self::Expect => "expect",
            Self::Job => "job",
            Self::Finished => "finished",
            Self::Request => "command",
            Self::Status => "status",
            Self::Plain => "message",
        }
    }

    /// The same for a message that may have no kind.
    pub fn word(kind: Option<Self>) -> &'static str {
        kind.map_or("other", Self::as_str)
    }

    /// Whether its routing key may go on after a dot.
    pub fn may_go_on(self) -> bool {
        self != Self::Status
    }

    /// Whether it comes out again, and so counts in the statistics.
    pub fn is_forwarded(self) -> bool {
        matches!(self, Self::Record | Self::Page | Self::Request | Self::Plain)
    }

    /// The queue that `NS.in` leads it to.
    pub fn queue(self) -> Queue {
        match self {
            Self::Finished => Queue::Cleanup,
            Self::Request | Self::Status => Queue::Commands,
            _ => Queue::Flows,
        }
    }

    /// The built-in lane that takes it.
    pub fn lane(self) -> Lane {
        if self.queue() == Queue::Commands { Lane::COMMANDS } else { Lane::FLOWS }
    }
}
