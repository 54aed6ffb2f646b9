//! Routing keys, and the input queue that each one leads to.

use super::LaneName;

/// An input queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Flows,
    Commands,
    Cleanup,
    Dead,
}

impl Queue {
    pub const ALL: [Self; 4] = [Self::Flows, Self::Commands, Self::Cleanup, Self::Dead];

    /// The queue's name after the namespace.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Flows => "flows",
            Self::Commands => "commands",
            Self::Cleanup => "cleanup",
            Self::Dead => "dead",
        }
    }

    pub fn lane(self) -> LaneName {
        match self {
            Self::Flows | Self::Cleanup => LaneName::FLOWS,
            Self::Commands | Self::Dead => LaneName::COMMANDS,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|queue| queue.as_str() == name)
    }

    /// Whether admitting its messages can put any in the outbox.
    pub fn feeds_outbox(self) -> bool {
        matches!(self, Self::Flows | Self::Commands)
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
}

impl Kind {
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
                .is_some_and(|rest| rest.is_empty() || kind.is_forwarded() && rest.starts_with('.'))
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
        }
    }

    /// The same for a message that may have no kind.
    pub fn word(kind: Option<Self>) -> &'static str {
        kind.map_or("other", Self::as_str)
    }

    /// Whether it comes out again. Only such a key may go on after a dot.
    pub fn is_forwarded(self) -> bool {
        matches!(self, Self::Record | Self::Page | Self::Request)
    }

    pub fn queue(self) -> Queue {
        match self {
            Self::Record | Self::Page | Self::Expect | Self::Job => Queue::Flows,
            Self::Finished => Queue::Cleanup,
            Self::Request | Self::Status => Queue::Commands,
        }
    }
}
