//! A message with its AMQP properties, and what changes in them on the way out.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use lapin::BasicProperties;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::Hold;
use crate::message::event::Event;
use crate::message::{MAX_PROPERTIES, Refusal, digest};

const OURS: &str = "x-flowgate-";
const ID_HEADER: &str = "x-flowgate-id";
const STAMP_HEADER: &str = "x-flowgate-batch";
pub(super) const QUEUE_HEADER: &str = "x-flowgate-queue";
/// Holds, as they came, properties that lapin cannot read.
const UNREADABLE_HEADER: &str = "x-flowgate-unreadable";
const PERSISTENT: u8 = 2;

/// The way that a message takes to its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Held(Hold),
    Direct,
}

/// A message as it was published.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub routing_key: String,
    pub body: Vec<u8>,
    pub(super) properties: BasicProperties,
}

/// A message to publish.
#[derive(Debug)]
pub struct Outgoing<'a> {
    pub(super) routing_key: &'a str,
    pub(super) body: Cow<'a, [u8]>,
    /// All but the headers, which are still open to additions.
    properties: BasicProperties,
    headers: BTreeMap<ShortString, AMQPValue>,
}

impl Envelope {
    pub fn message_id(&self) -> Option<&str> {
        self.properties.message_id().as_ref().map(ShortString::as_str)
    }

    fn headers(&self) -> impl Iterator<Item = (&ShortString, &AMQPValue)> {
        self.properties.headers().iter().flatten()
    }

    /// A header that holds text.
    pub fn header(&self, name: &str) -> Option<&str> {
        as_text(self.properties.headers().as_ref()?.inner().get(name)?)
    }

    pub fn public_id(&self) -> Option<&str> {
        self.header(ID_HEADER)
    }

    /// The transaction that a held message belongs to.
    pub fn stamp(&self) -> Option<Uuid> {
        self.header(STAMP_HEADER)?.parse().ok()
    }

    /// The queue that a replay was on its way back to.
    pub fn return_queue(&self) -> Option<&str> {
        self.header(QUEUE_HEADER)
    }

    /// The queue that last dead-lettered it, the broker's reason, and its routing key there.
    pub fn last_death(&self) -> Option<(&str, &str, &str)> {
        let deaths = self.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
        let death = deaths.as_slice().first()?.as_field_table()?.inner();
        let key = death.get("routing-keys")?.as_array()?.as_slice().first()?;
        Some((as_text(death.get("queue")?)?, as_text(death.get("reason")?)?, as_text(key)?))
    }

    /// Roughly the memory that it takes.
    pub(super) fn size(&self) -> usize {
        fn weigh(value: &AMQPValue) -> usize {
            64 + match value {
                AMQPValue::LongString(text) => text.len(),
                AMQPValue::ByteArray(bytes) => bytes.len(),
                AMQPValue::FieldArray(array) => array.into_iter().map(weigh).sum(),
                AMQPValue::FieldTable(table) => {
                    table.into_iter().map(|(name, value)| name.len() + weigh(value)).sum()
                }
                _ => 0,
            }
        }
        self.body.len()
            + self.headers().map(|(name, value)| name.len() + weigh(value)).sum::<usize>()
    }

    /// Refuses properties that could not be published again.
    pub fn check_properties(&self) -> Result<(), Refusal> {
        match self.properties.headers() {
            Some(headers) if headers.contains_key(UNREADABLE_HEADER) => Err(Refusal::invalid(
                "the routing key, a property or a header name is not UTF-8 text or has a NUL, or the headers are nested too deep",
            )),
            Some(_) if encode(&self.properties).len() > MAX_PROPERTIES => Err(Refusal::too_large(
                format!("the headers and properties are larger than {} KiB", MAX_PROPERTIES >> 10),
            )),
            _ => Ok(()),
        }
    }

    /// Refuses a message that has been out before only if its headers would not fit a frame.
    pub fn check_resendable(&self) -> Result<(), Refusal> {
        if encode(&self.properties).len() > 3 * MAX_PROPERTIES {
            self.check_properties()
        } else {
            Ok(())
        }
    }

    /// Lets a replay go ahead without the properties that could not be read.
    pub fn drop_unreadable(&mut self) {
        if self.headers().any(|(name, _)| name.as_str() == UNREADABLE_HEADER) {
            self.properties = BasicProperties::default();
        }
    }

    /// Equal for every delivery of one message.
    pub fn fingerprint(&self) -> Uuid {
        let headers = self.headers().filter(|(name, _)| !counts_deliveries(name.as_str()));
        let headers: BTreeMap<_, _> =
            headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        let properties = encode(&self.properties.clone().with_headers(headers.into()));
        digest(&[self.routing_key.as_bytes(), &properties, &self.body])
    }

    /// The routing key as an AMQP short string, then the properties in AMQP's own encoding.
    pub fn pack(&self) -> Vec<u8> {
        let key = short(&self.routing_key);
        [&[key.len() as u8], key.as_str().as_bytes(), &encode(&self.properties)].concat()
    }

    pub fn unpack(packed: &[u8], body: Vec<u8>) -> Option<Self> {
        let (&length, rest) = packed.split_first()?;
        let (key, properties) = rest.split_at_checked(length.into())?;
        let (_, properties) = parse_properties(properties).ok()?;
        Some(Self { routing_key: str::from_utf8(key).ok()?.to_owned(), body, properties })
    }

    /// The properties that are set, for people to read.
    pub fn describe(&self) -> Map<String, Value> {
        let Ok(Value::Object(mut all)) = serde_json::to_value(&self.properties) else {
            return Map::new();
        };
        all.insert(
            "headers".to_owned(),
            self.properties.headers().as_ref().map_or(Value::Null, table_json),
        );
        all.remove("kind").map(|kind| all.insert("type".to_owned(), kind));
        all.retain(|_, value| !value.is_null());
        all
    }

    /// The message as it goes out for the first time. A producer's `x-flowgate-*` headers are dropped.
    pub fn forward(&self, id: &str, path: Path) -> Outgoing<'_> {
        let mut outgoing = self.outgoing(path, |name| !name.starts_with(OURS));
        outgoing.set(ID_HEADER, id);
        outgoing
    }

    /// A message that has been out before, without the broker's notes on its deaths.
    pub fn resend(&self, hold: Hold, queue: Option<&str>) -> Outgoing<'_> {
        let is_note = |name: &str| {
            ["x-death", "x-first-death-", "x-last-death-"].iter().any(|n| name.starts_with(n))
        };
        let mut outgoing = self.outgoing(Path::Held(hold), |name| !is_note(name));
        queue.into_iter().for_each(|queue| outgoing.set(QUEUE_HEADER, queue));
        outgoing
    }

    fn outgoing(&self, path: Path, keep: impl Fn(&str) -> bool) -> Outgoing<'_> {
        let from = &self.properties;
        let kept = self
            .headers()
            .filter(|(name, _)| keep(name.as_str()) && !counts_deliveries(name.as_str()));
        let mut headers: BTreeMap<_, _> =
            kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let mut set_aside = |name: &str, value| headers.insert([OURS, name].concat().into(), value);

        // lapin can set a property but not clear one, so those that stay are copied.
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        macro_rules! copy {
            ($($get:ident => $set:ident),*) => {$(
                if let Some(value) = from.$get() {
                    properties = properties.$set(value.to_owned());
                }
            )*};
        }
        copy!(content_type => with_content_type, content_encoding => with_content_encoding,
            correlation_id => with_correlation_id, reply_to => with_reply_to, message_id => with_message_id,
            timestamp => with_timestamp, kind => with_type, app_id => with_app_id, cluster_id => with_cluster_id);
        // The broker refuses a `user_id` other than the publisher's login.
        if let Some(user) = from.user_id() {
            set_aside("user-id", text(user.as_str()));
        }
        // Expiry in a holding queue would release the message unjudged.
        match (from.expiration(), path) {
            (Some(expiration), Path::Held(_)) => {
                drop(set_aside("expiration", text(expiration.as_str())))
            }
            _ => copy!(expiration => with_expiration),
        }
        // A quorum queue reorders by priority, which would let an event overtake its records.
        match (from.priority(), path) {
            (Some(priority), Path::Held(Hold::Flows)) => {
                drop(set_aside("priority", AMQPValue::LongInt((*priority).into())))
            }
            _ => copy!(priority => with_priority),
        }
        // The broker would route by these again.
        for (name, aside) in [("CC", "x-flowgate-cc"), ("BCC", "x-flowgate-bcc")] {
            headers.remove(name).map(|keys| headers.insert(aside.into(), keys));
        }
        Outgoing {
            routing_key: &self.routing_key,
            body: Cow::Borrowed(&self.body),
            properties,
            headers,
        }
    }
}

impl<'a> Outgoing<'a> {
    pub fn json(routing_key: &'a str, body: impl Into<Cow<'a, [u8]>>) -> Self {
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into());
        Self { routing_key, body: body.into(), properties, headers: BTreeMap::new() }
    }

    pub fn event(event: &Event) -> Self {
        let body = serde_json::to_vec(event).expect("an event holds only plain data");
        let id = event.id().to_string();
        let mut outgoing = Self::json(event.routing_key(), body).with_message_id(&id);
        outgoing.set(ID_HEADER, &id);
        outgoing
    }

    /// Sets the `message_id`, and keeps a different one in a header.
    #[must_use]
    pub fn with_message_id(mut self, id: &str) -> Self {
        if let Some(former) =
            self.properties.message_id().clone().filter(|former| former.as_str() != id)
        {
            self.set("x-flowgate-message-id", former.as_str());
        }
        self.properties = self.properties.with_message_id(short(id));
        self
    }

    pub(super) fn stamp(&mut self, stamp: &str) {
        self.set(STAMP_HEADER, stamp);
    }

    fn set(&mut self, header: &'static str, value: &str) {
        self.headers.insert(header.into(), text(value));
    }

    pub(super) fn take_properties(&mut self) -> BasicProperties {
        match (std::mem::take(&mut self.properties), std::mem::take(&mut self.headers)) {
            (properties, headers) if headers.is_empty() => properties,
            (properties, headers) => properties.with_headers(headers.into()),
        }
    }
}

/// Encoded properties that wrap ones which could not be read.
pub(super) fn unreadable(properties: &[u8]) -> Vec<u8> {
    let mut headers = FieldTable::default();
    headers.insert(UNREADABLE_HEADER.into(), AMQPValue::ByteArray(properties.into()));
    encode(&BasicProperties::default().with_headers(headers))
}

/// lapin reads some properties that it will not write, such as text with a NUL in it.
pub(super) fn is_usable(properties: &[u8]) -> bool {
    matches!(parse_properties(properties), Ok(([], parsed)) if !encode(&parsed).is_empty())
}

/// Empty if they cannot be written.
fn encode(properties: &BasicProperties) -> Vec<u8> {
    let buffer = Vec::with_capacity(256).into();
    gen_properties(properties)(buffer).map(|done| done.write).unwrap_or_default()
}

/// Headers that a quorum queue adds on delivery.
fn counts_deliveries(name: &str) -> bool {
    matches!(name, "x-delivery-count" | "x-acquired-count")
}

pub(super) fn short(text: &str) -> ShortString {
    ShortString::truncated(text)
}

pub(super) fn text(text: impl Into<Vec<u8>>) -> AMQPValue {
    AMQPValue::LongString(text.into().into())
}

fn as_text(value: &AMQPValue) -> Option<&str> {
    str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}

fn table_json(table: &FieldTable) -> Value {
    table.into_iter().map(|(name, value)| (name.to_string(), value_json(value))).collect()
}

fn value_json(value: &AMQPValue) -> Value {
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
