//! A message to publish, and what changes in one on its way out.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use lapin::BasicProperties;
use lapin::protocol::basic::parse_properties;
use lapin::types::{AMQPValue, ShortString};

use super::Envelope;
use super::properties::*;
use crate::message::TICK_KEY;
use crate::message::event::Event;

const PERSISTENT: u8 = 2;

/// A message to publish.
#[derive(Debug)]
pub struct Outgoing<'a> {
    pub routing_key: Cow<'a, str>,
    pub body: Cow<'a, [u8]>,
    /// All but the headers, which are still open to additions.
    properties: BasicProperties,
    headers: BTreeMap<ShortString, AMQPValue>,
}

impl Envelope {
    /// The message as it goes out for the first time. A producer's `x-flowgate-*` headers are dropped.
    pub fn forward(&self, id: &str) -> Outgoing<'_> {
        let mut outgoing = self.outgoing(|name| !name.starts_with(OURS));
        outgoing.set(ID_HEADER, id);
        outgoing
    }

    /// A message that has been out before, without the broker's notes on its deaths.
    pub fn resend(&self) -> Outgoing<'_> {
        self.outgoing(|name| !is_death_note(name) && name != QUEUE_HEADER)
    }

    /// A message from a holding queue of version 1, with the properties that were set aside there.
    pub fn release(&self) -> Outgoing<'_> {
        let mut outgoing = self.outgoing(|_| true);
        if let Some(expiration) = outgoing.headers.remove("x-flowgate-expiration") {
            let expiration = short(as_text(&expiration).unwrap_or_default());
            outgoing.properties = outgoing.properties.with_expiration(expiration);
        }
        if let Some(AMQPValue::LongInt(priority)) = outgoing.headers.remove("x-flowgate-priority") {
            outgoing.properties = outgoing.properties.with_priority(priority as u8);
        }
        outgoing
    }

    fn outgoing(&self, keep: impl Fn(&str) -> bool) -> Outgoing<'_> {
        let from = &self.properties;
        let mut headers = self.headers_where(|name| keep(name) && !counts_deliveries(name));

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
            priority => with_priority, correlation_id => with_correlation_id, reply_to => with_reply_to,
            expiration => with_expiration, message_id => with_message_id, timestamp => with_timestamp,
            kind => with_type, app_id => with_app_id, cluster_id => with_cluster_id);
        // The broker refuses a `user_id` other than the publisher's login.
        if let Some(user) = from.user_id() {
            headers.insert("x-flowgate-user-id".into(), text(user.as_str()));
        }
        // The broker would route by these again.
        for (name, aside) in [("CC", "x-flowgate-cc"), ("BCC", "x-flowgate-bcc")] {
            if let Some(keys) = headers.remove(name) {
                headers.insert(aside.into(), keys);
            }
        }
        Outgoing {
            routing_key: Cow::Borrowed(&self.routing_key),
            body: Cow::Borrowed(&self.body),
            properties,
            headers,
        }
    }
}

impl<'a> Outgoing<'a> {
    pub fn json(routing_key: impl Into<Cow<'a, str>>, body: impl Into<Cow<'a, [u8]>>) -> Self {
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into());
        Self {
            routing_key: routing_key.into(),
            body: body.into(),
            properties,
            headers: BTreeMap::new(),
        }
    }

    /// RabbitMQ 4.3 takes no priority for 4, and would let a tick overtake messages with less.
    pub fn tick(at: DateTime<Utc>) -> Self {
        let mut tick = Self::json(TICK_KEY, serde_json::json!(at).to_string().into_bytes());
        tick.properties = tick.properties.with_priority(0);
        tick
    }

    pub fn event(event: &Event) -> Self {
        let body = serde_json::to_vec(event).expect("an event holds only plain data");
        let id = event.id().to_string();
        let mut outgoing = Self::json(event.routing_key(), body).with_message_id(&id);
        outgoing.set(ID_HEADER, &id);
        outgoing
    }

    /// The inverse of [`encode_properties`](Self::encode_properties).
    pub fn decode(routing_key: &'a str, properties: &[u8], body: &'a [u8]) -> Option<Self> {
        let (_, properties) = parse_properties(properties).ok()?;
        let headers = properties.headers().as_ref().map(|table| table.inner().clone());
        Some(Self {
            routing_key: routing_key.into(),
            body: body.into(),
            properties,
            headers: headers.unwrap_or_default(),
        })
    }

    /// Takes the properties and headers, in AMQP's own encoding.
    pub fn encode_properties(&mut self) -> Vec<u8> {
        encode(&self.take_properties())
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

    #[must_use]
    pub fn with_correlation_id(mut self, id: Option<&str>) -> Self {
        if let Some(id) = id {
            self.properties = self.properties.with_correlation_id(short(id));
        }
        self
    }

    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(short(name), text(value));
        self
    }

    /// Addresses it to the one queue that it goes back to.
    #[must_use]
    pub fn returning_to(mut self, queue: &str) -> Self {
        self.set(QUEUE_HEADER, queue);
        self
    }

    pub fn return_queue(&self) -> Option<&str> {
        as_text(self.headers.get(QUEUE_HEADER)?)
    }

    pub fn public_id(&self) -> Option<&str> {
        as_text(self.headers.get(ID_HEADER)?)
    }

    pub fn expiration(&self) -> Option<Duration> {
        expiration(&self.properties)
    }

    pub fn set_expiration(&mut self, left: Duration) {
        let millis = left.as_millis().to_string();
        self.properties = std::mem::take(&mut self.properties).with_expiration(short(&millis));
    }

    pub fn into_owned(self) -> Outgoing<'static> {
        Outgoing {
            routing_key: self.routing_key.into_owned().into(),
            body: self.body.into_owned().into(),
            ..self
        }
    }

    pub fn into_envelope(mut self) -> Envelope {
        Envelope {
            properties: self.take_properties(),
            routing_key: self.routing_key.into_owned(),
            body: self.body.into_owned(),
        }
    }

    pub(super) fn set(&mut self, header: &'static str, value: &str) {
        self.headers.insert(header.into(), text(value));
    }

    pub(super) fn take_properties(&mut self) -> BasicProperties {
        match (std::mem::take(&mut self.properties), std::mem::take(&mut self.headers)) {
            (properties, headers) if headers.is_empty() => properties,
            (properties, headers) => properties.with_headers(headers.into()),
        }
    }
}
