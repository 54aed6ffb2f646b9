//! Durations as the settings give them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// A duration as people write it: `5m`, `1500ms`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    /// A century. PostgreSQL's timestamps overflow far beyond it.
    const LONGEST: Self = Self::hours(24 * 36_525);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::seconds(hours * 3600)
    }

    /// The time that lies this long before another.
    pub fn before(self, time: DateTime<Utc>) -> DateTime<Utc> {
        time - self.0
    }

    pub fn as_seconds(self) -> f64 {
        self.0.as_secs_f64()
    }
}

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text).map(Self) {
            Ok(span) if span <= Self::LONGEST => Ok(span),
            Ok(_) => Err(format!("{text:?} is longer than 100 years")),
            Err(_) => Err(format!("{text:?} is not a duration such as \"5m\" or \"1500ms\"")),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}
