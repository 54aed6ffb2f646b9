//! Our headers, and AMQP properties as bytes and as JSON.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lapin::BasicProperties;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value, json};

pub const OURS: &str = "x-flowgate-";
pub const ID_HEADER: &str = "x-flowgate-id";
pub const BATCH_HEADER: &str = "x-flowgate-batch";
pub const QUEUE_HEADER: &str = "x-flowgate-queue";
/// Holds, as they came, properties that lapin cannot read.
pub const UNREADABLE_HEADER: &str = "x-flowgate-unreadable";

/// Encoded properties that wrap ones which could not be read.
pub fn unreadable(properties: &[u8]) -> Vec<u8> {
    let mut headers = FieldTable::default();
    headers.insert(UNREADABLE_HEADER.into(), AMQPValue::ByteArray(properties.into()));
    encode(&BasicProperties::default().with_headers(headers))
}

/// lapin reads some properties that it will not write, such as text with a NUL in it.
pub fn is_usable(properties: &[u8]) -> bool {
    matches!(parse_properties(properties), Ok(([], parsed)) if !encode(&parsed).is_empty())
}

/// Empty if they cannot be written.
pub fn encode(properties: &BasicProperties) -> Vec<u8> {
    let buffer = Vec::with_capacity(256).into();
    gen_properties(properties)(buffer).map(|done| done.write).unwrap_or_default()
}

/// Headers that a quorum queue adds on delivery.
pub fn counts_deliveries(name: &str) -> bool {
    matches!(name, "x-delivery-count" | "x-acquired-count")
}

/// Headers that the broker adds when it dead-letters a message.
pub fn is_death_note(name: &str) -> bool {
    ["x-death", "x-first-death-", "x-last-death-"].iter().any(|note| name.starts_with(note))
}

pub fn expiration(properties: &BasicProperties) -> Option<Duration> {
    properties.expiration().as_ref()?.as_str().parse().ok().map(Duration::from_millis)
}

pub fn short(text: &str) -> ShortString {
    ShortString::truncated(text)
}

pub fn text(text: impl Into<Vec<u8>>) -> AMQPValue {
    AMQPValue::LongString(text.into().into())
}

pub fn as_text(value: &AMQPValue) -> Option<&str> {
    str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}

pub fn table_json(table: &FieldTable) -> Value {
    table.into_iter().map(|(name, value)| (name.to_string(), value_json(value))).collect()
}

pub fn value_json(value: &AMQPValue) -> Value {
    let binary = |bytes| json!({ "base64": BASE64_STANDARD.encode(bytes) });
    match value {
        AMQPValue::LongString(bytes) => {
            as_text(value).map_or_else(|| binary(bytes.as_bytes()), Value::from)
        }
        AMQPValue::ByteArray(bytes) => binary(bytes.as_slice()),
        AMQPValue::FieldTable(table) => table_json(table),
        AMQPValue::FieldArray(array) => array.into_iter().map(value_json).collect(),
        // Serde writes the rest as `{"Type": value}`.
        other => match serde_json::to_value(other) {
            Ok(Value::Object(tagged)) => tagged.into_values().next().unwrap_or_default(),
            _ => Value::Null,
        },
    }
}
