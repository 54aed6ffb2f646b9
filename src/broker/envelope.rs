//! A message as it came, with its AMQP properties.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use lapin::BasicProperties;
use lapin::protocol::basic::parse_properties;
use lapin::types::{AMQPValue, ShortString};
use serde_json::{Map, Value};

use super::properties::*;
use crate::message::{Encoding, Fingerprint, Identifiable, MAX_PROPERTIES, Refusal, digest};

/// A message as it was published.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub routing_key: String,
    pub body: Vec<u8>,
    pub(super) properties: BasicProperties,
}

/// Where and why the broker last dead-lettered a message.
pub struct Death {
    pub queue: String,
    pub reason: String,
    /// Where it had been published, and under which key.
    pub exchange: String,
    pub routing_key: String,
}

impl Identifiable for Envelope {
    fn routing_key(&self) -> &str {
        &self.routing_key
    }

    fn body(&self) -> &[u8] {
        &self.body
    }

    fn encoding(&self) -> Encoding<'_> {
        Encoding::of(self.properties.content_encoding().as_ref().map(ShortString::as_str))
    }

    fn message_id(&self) -> Option<&str> {
        self.properties.message_id().as_ref().map(ShortString::as_str)
    }

    fn correlation_id(&self) -> Option<&str> {
        self.properties.correlation_id().as_ref().map(ShortString::as_str)
    }

    fn header_bytes(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        match self.properties.headers().as_ref()?.inner().get(name)? {
            AMQPValue::LongString(text) => Some(text.as_bytes().into()),
            AMQPValue::ByteArray(bytes) => Some(bytes.as_slice().into()),
            other => match value_json(other) {
                Value::Null => None,
                Value::String(text) => Some(text.into_bytes().into()),
                json => Some(json.to_string().into_bytes().into()),
            },
        }
    }
}

impl Envelope {
    pub fn expiration(&self) -> Option<Duration> {
        expiration(&self.properties)
    }

    /// The body, unpacked if it is compressed and that can be done.
    pub fn readable_body(&self) -> Cow<'_, [u8]> {
        self.encoding().unpack(&self.body).unwrap_or(Cow::Borrowed(&self.body))
    }

    /// Puts plain text in place of the body.
    pub fn replace_body(&mut self, text: String) {
        self.body = text.into_bytes();
        if self.encoding() != Encoding::Plain {
            // lapin can set a property but not clear one.
            self.properties =
                std::mem::take(&mut self.properties).with_content_encoding("utf-8".into());
        }
    }

    /// The `x-flowgate-answer` header, which a client may have written as a number.
    pub fn answer_to(&self) -> Option<String> {
        match value_json(self.properties.headers().as_ref()?.inner().get("x-flowgate-answer")?) {
            Value::String(token) => Some(token),
            Value::Number(token) => Some(token.to_string()),
            _ => None,
        }
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&ShortString, &AMQPValue)> {
        self.properties.headers().iter().flatten()
    }

    pub(super) fn headers_where(
        &self,
        keep: impl Fn(&str) -> bool,
    ) -> BTreeMap<ShortString, AMQPValue> {
        let kept = self.headers().filter(|(name, _)| keep(name.as_str()));
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// A header that holds text.
    pub fn header(&self, name: &str) -> Option<&str> {
        as_text(self.properties.headers().as_ref()?.inner().get(name)?)
    }

    pub fn public_id(&self) -> Option<&str> {
        self.header(ID_HEADER)
    }

    /// Its `x-flowgate-batch`.
    pub fn batch(&self) -> Option<&str> {
        self.header(BATCH_HEADER)
    }

    /// The queue that a replay was on its way back to.
    pub fn return_queue(&self) -> Option<&str> {
        self.header(QUEUE_HEADER)
    }

    pub fn last_death(&self) -> Option<Death> {
        let deaths = self.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
        let death = deaths.as_slice().first()?.as_field_table()?.inner();
        let field = |name| Some(as_text(death.get(name)?)?.to_owned());
        let key = death.get("routing-keys")?.as_array()?.as_slice().first()?;
        Some(Death {
            queue: field("queue")?,
            reason: field("reason")?,
            exchange: field("exchange").unwrap_or_default(),
            routing_key: as_text(key)?.to_owned(),
        })
    }

    /// Removes the broker's notes on its deaths.
    pub fn drop_death_notes(&mut self) {
        let headers = self.headers_where(|name| !is_death_note(name));
        self.properties = std::mem::take(&mut self.properties).with_headers(headers.into());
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
    pub fn fingerprint(&self) -> Fingerprint {
        let headers = self.headers_where(|name| !counts_deliveries(name));
        let properties = encode(&self.properties.clone().with_headers(headers.into()));
        Fingerprint(digest(&[self.routing_key.as_bytes(), &properties, &self.body]))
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
}
