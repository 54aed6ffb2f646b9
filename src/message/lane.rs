//! Lanes: input queues that one worker takes in order, and the outbox that they feed.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;

use super::Queue;

/// The name of a lane, which is safe as it stands in AMQP names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct LaneName(Cow<'static, str>);

impl LaneName {
    pub const FLOWS: Self = Self(Cow::Borrowed("flows"));
    pub const COMMANDS: Self = Self(Cow::Borrowed("commands"));

    pub fn as_str(&self) -> &str {
        &self.0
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

/// What one worker owns at a time.
#[derive(Clone, Debug)]
pub struct Lane {
    pub name: LaneName,
    pub inputs: Vec<Queue>,
}

impl Lane {
    pub fn all() -> Vec<Self> {
        let with_inputs = |name| {
            let inputs = Queue::ALL.into_iter().filter(|queue| queue.lane() == name).collect();
            Self { name, inputs }
        };
        [LaneName::FLOWS, LaneName::COMMANDS].map(with_inputs).into()
    }
}
