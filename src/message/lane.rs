//! Lanes: input queues that one worker takes in order, and the outbox that they feed.
//!
//! Each partition of a lane is owned, admitted and sent as a lane of its own.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Queue;

/// The name of a lane, or of a partition as `LANE.NUMBER`. It is safe as it stands in AMQP names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneName(Cow<'static, str>);

impl LaneName {
    pub const FLOWS: Self = Self(Cow::Borrowed("flows"));
    pub const COMMANDS: Self = Self(Cow::Borrowed("commands"));
    /// Not a lane's name. The ticks that go through `NS.dead` are kept under it.
    pub const DEAD_LETTERS: Self = Self(Cow::Borrowed("dead letters"));

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name without a partition's number, as the settings have it.
    pub fn whole(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(whole, _)| whole)
    }

    pub fn partition(&self) -> Option<u16> {
        self.0.split_once('.')?.1.parse().ok()
    }

    pub fn is_built_in(&self) -> bool {
        *self == Self::FLOWS || *self == Self::COMMANDS
    }
}

impl From<String> for LaneName {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for LaneName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a lane takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum LaneKind {
    Flows,
    /// Any routing key and any bytes.
    Plain,
    /// Only the built-in lane has this kind.
    #[serde(skip_deserializing)]
    Commands,
}

impl LaneKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Flows => "flows",
            Self::Plain => "plain",
            Self::Commands => "commands",
        }
    }
}

/// What one worker owns at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    pub name: LaneName,
    pub kind: LaneKind,
}

impl Lane {
    pub const FLOWS: Self = Self { name: LaneName::FLOWS, kind: LaneKind::Flows };
    pub const COMMANDS: Self = Self { name: LaneName::COMMANDS, kind: LaneKind::Commands };
    pub const BUILT_IN: [Self; 2] = [Self::FLOWS, Self::COMMANDS];

    /// The first is the one that producers' messages and ticks go through.
    pub fn inputs(&self) -> Vec<Queue> {
        if self.name == LaneName::FLOWS {
            vec![Queue::Flows, Queue::Cleanup]
        } else if self.name == LaneName::COMMANDS {
            vec![Queue::Commands, Queue::Dead]
        } else {
            vec![Queue::Added(self.name.clone())]
        }
    }

    /// Its name in the settings, if it is a plain lane.
    pub fn plain_name(&self) -> Option<&str> {
        (self.kind == LaneKind::Plain).then(|| self.name.whole())
    }
}
