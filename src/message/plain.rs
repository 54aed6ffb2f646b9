//! The id of a message in a plain lane.

use std::borrow::Cow;
use std::cell::LazyCell;

use serde::{Deserialize, Serialize};

use super::json::Object;
use super::pointer::OneOrMore;
use super::{
    Encoding, FlowKey, Key, Kind, MAX_ID, Pointer, SlotKey, Space, canonical, digest, number,
};

/// Where one part of an id is found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum IdSource {
    MessageId,
    CorrelationId,
    RoutingKey,
    Body,
    Header(String),
    Pointer(Pointer),
}

/// One part of an id: a source, or several of which the first that is present counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct PlainIdPart(pub Vec<IdSource>);

/// As much of a delivery as an id can be made from.
pub trait Identifiable {
    fn routing_key(&self) -> &str;
    fn body(&self) -> &[u8];
    fn encoding(&self) -> Encoding<'_>;
    fn message_id(&self) -> Option<&str>;
    fn correlation_id(&self) -> Option<&str>;
    /// A number as its digits, so that `7` and `"7"` are the same.
    fn header_bytes(&self, name: &str) -> Option<Cow<'_, [u8]>>;
}

/// The id of a message that has every part of one.
#[derive(Clone, Debug)]
pub struct PlainId {
    /// The owner of the lane's memory.
    pub lane: FlowKey,
    pub key: Key,
    pub slot_key: SlotKey,
    /// What an operator would search the audit trail for.
    pub subject: String,
}

impl PlainId {
    /// `None` if the message lacks a part. The body is read only if a pointer needs it.
    pub fn of(lane: &str, parts: &[PlainIdPart], message: &impl Identifiable) -> Option<Self> {
        let body = LazyCell::new(|| message.encoding().unpack(message.body()).ok());
        let object = LazyCell::new(|| Object::from_body(body.as_ref()?).ok());
        let read = |source: &IdSource| -> Option<Cow<'_, [u8]>> {
            let value = match source {
                IdSource::RoutingKey => return Some(message.routing_key().as_bytes().into()),
                IdSource::Body => return Some(message.body().into()),
                IdSource::MessageId => message.message_id()?.as_bytes().into(),
                IdSource::CorrelationId => message.correlation_id()?.as_bytes().into(),
                IdSource::Header(name) => message.header_bytes(name)?,
                IdSource::Pointer(pointer) => json_part(object.as_ref()?.at(pointer.steps())?)?,
            };
            Some(value).filter(|value| !value.is_empty())
        };
        let mut texts = Vec::with_capacity(parts.len());
        for PlainIdPart(sources) in parts {
            texts.push(part_text(&sources.iter().find_map(read)?));
        }
        Some(Self::named(lane, texts.join(",")))
    }

    /// From the id as the audit trail shows it.
    pub fn named(lane: &str, subject: String) -> Self {
        let lane = Self::lane_key(lane);
        let key = Key::new(Kind::Plain, Space::Id, subject.as_bytes());
        Self { slot_key: SlotKey(digest(&[lane.as_bytes(), key.as_bytes()])), lane, key, subject }
    }

    /// No flow has this key, since a flow's is made from one part.
    pub fn lane_key(lane: &str) -> FlowKey {
        FlowKey(digest(&[b"lane", lane.as_bytes()]))
    }
}

/// A string as its text, a whole number as its digits, and anything else in a form that ignores spacing.
fn json_part(value: &str) -> Option<Cow<'static, [u8]>> {
    if let Ok(text) = serde_json::from_str::<String>(value) {
        return Some(text.into_bytes().into());
    }
    if let Ok(digits) = number::whole(value) {
        return Some(digits.into_bytes().into());
    }
    let mut form = Vec::new();
    canonical::write(value, &[], 1, &mut form).ok()?;
    Some(form.into())
}

/// Text that differs for different bytes, and has no comma of its own. What is long or binary is hashed.
fn part_text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_ID && !text.contains('\0') => {
            text.replace('\\', r"\\").replace(',', r"\,")
        }
        _ => format!(r"\#{}", digest(&[bytes]).simple()),
    }
}

impl TryFrom<String> for IdSource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match (text.as_str(), text.strip_prefix("header:")) {
            ("message_id", _) => Ok(Self::MessageId),
            ("correlation_id", _) => Ok(Self::CorrelationId),
            ("routing_key", _) => Ok(Self::RoutingKey),
            ("body", _) => Ok(Self::Body),
            (_, Some(name)) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            _ if text.starts_with('/') => Pointer::try_from(text).map(Self::Pointer),
            _ => Err(format!(
                "{text:?} is not message_id, correlation_id, routing_key, body, header:NAME or a JSON pointer"
            )),
        }
    }
}

impl From<IdSource> for String {
    fn from(source: IdSource) -> Self {
        match source {
            IdSource::MessageId => "message_id".to_owned(),
            IdSource::CorrelationId => "correlation_id".to_owned(),
            IdSource::RoutingKey => "routing_key".to_owned(),
            IdSource::Body => "body".to_owned(),
            IdSource::Header(name) => format!("header:{name}"),
            IdSource::Pointer(pointer) => pointer.into(),
        }
    }
}

impl TryFrom<OneOrMore> for PlainIdPart {
    type Error = String;

    fn try_from(texts: OneOrMore) -> Result<Self, String> {
        texts.parse().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Its headers and properties, and its body.
    struct Sample(Value, &'static [u8]);

    impl Identifiable for Sample {
        fn routing_key(&self) -> &str {
            "order.created"
        }
        fn body(&self) -> &[u8] {
            self.1
        }
        fn encoding(&self) -> Encoding<'_> {
            Encoding::Plain
        }
        fn message_id(&self) -> Option<&str> {
            self.0["message_id"].as_str()
        }
        fn correlation_id(&self) -> Option<&str> {
            None
        }
        fn header_bytes(&self, name: &str) -> Option<Cow<'_, [u8]>> {
            Some(self.0[name].as_str()?.as_bytes().into())
        }
    }

    fn id(parts: Value, fields: Value, body: &'static [u8]) -> Option<String> {
        let parts: Vec<PlainIdPart> = serde_json::from_value(parts).unwrap();
        PlainId::of("orders", &parts, &Sample(fields, body)).map(|id| id.subject)
    }

    #[test]
    fn an_id_needs_every_part_and_the_first_source_that_is_present() {
        let either = json!([["header:h", "message_id"]]);
        for (parts, fields, body, wanted) in [
            (&either, json!({"h": "a", "message_id": "b"}), "", Some("a")),
            (&either, json!({"h": "", "message_id": "b"}), "", Some("b")),
            (&either, json!({}), "", None),
            (&json!(["header:h", "/id"]), json!({"h": "a"}), r#"{"id": 7.0}"#, Some("a,7")),
            (&json!(["header:h", "/id"]), json!({"h": "a"}), r#"{"id": null}"#, None),
            (&json!(["/id"]), json!({}), "not JSON", None),
            (&json!(["routing_key", "body"]), json!({}), "", Some("order.created,")),
        ] {
            let found = id(parts.clone(), fields, body.as_bytes());
            assert_eq!(found.as_deref(), wanted, "{parts} {body}");
        }
    }

    #[test]
    fn different_parts_never_give_one_id() {
        let pair = |a, b| id(json!(["header:a", "header:b"]), json!({"a": a, "b": b}), b"");
        assert_ne!(pair("x,y", "z"), pair("x", "y,z"));
        assert_ne!(pair(r"x\", "y,z"), pair(r"x,y\", "z"));
        let body = |bytes| id(json!(["body"]), json!({}), bytes);
        assert_ne!(body(b"\xff"), body(b"\xfe"));
        let pointed = |bytes| id(json!(["/key"]), json!({}), bytes);
        assert_eq!(pointed(br#"{"key":{"a":1,"b":2}}"#), pointed(br#"{"key": {"b": 2, "a": 1}}"#));
        assert_ne!(pointed(br#"{"key":1.5}"#), pointed(br#"{"key":1.6}"#));
    }
}
