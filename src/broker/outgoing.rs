//! A message to publish, and what changes in one on its way out.

use std::borrow::Cow;
use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, ShortString};

use super::properties::*;
use super::{Envelope, Hold};
use crate::message::event::Event;

const PERSISTENT: u8 = 2;

/// The way that a message takes to its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Held(Hold),
    Direct,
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
