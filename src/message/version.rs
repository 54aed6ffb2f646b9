//! The value at `flows.version`, by which a late message is told from a change back.

use std::fmt;

use chrono::{DateTime, FixedOffset};

use super::number::{Decimal, is_integer};
use super::{MAX_ID, Pointer, Refusal};

/// A number or a time, as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    text: String,
    value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    Number(Decimal),
    Time(DateTime<FixedOffset>),
}

impl Version {
    /// The inverse of [`as_str`](Self::as_str).
    pub fn parse(text: String) -> Option<Self> {
        let value = match Decimal::parse(&text) {
            Some(number) => Value::Number(number),
            None => Value::Time(DateTime::parse_from_rfc3339(&text).ok()?),
        };
        Some(Self { text, value })
    }

    /// From the JSON text at a pointer. Protobuf writes a 64-bit integer as a string. A string with a
    /// dot is no number, since "1.10" may well be newer than "1.9".
    pub(super) fn read(pointer: &Pointer, json: &str) -> Result<Self, Refusal> {
        let version = match serde_json::from_str::<String>(json) {
            _ if json.len() > MAX_ID => None,
            Ok(text) if !is_integer(&text) && Decimal::parse(&text).is_some() => None,
            Ok(text) => Self::parse(text),
            Err(_) => Self::parse(json.to_owned()),
        };
        version.ok_or_else(|| {
            let cause =
                format!("the version at {} must be a number or an RFC 3339 time", pointer.as_str());
            Refusal::invalid(cause).with(json)
        })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A number and a time cannot be compared, so neither is older.
    pub fn is_older_than(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Number(this), Value::Number(other)) => this < other,
            (Value::Time(this), Value::Time(other)) => this < other,
            _ => false,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
