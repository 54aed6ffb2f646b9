//! Messages, going in or coming out.

use std::io::Write;

use lapin::BasicProperties;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Message {
    pub key: String,
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Message {
    pub fn new(key: &str, body: Value) -> Self {
        Self::raw(key, body.to_string())
    }

    pub fn raw(key: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.to_owned(),
            body: body.into(),
            properties: BasicProperties::default().with_delivery_mode(2),
        }
    }

    pub fn with(self, properties: BasicProperties) -> Self {
        Self { properties, ..self }
    }

    /// Adds fields to the body, or replaces them.
    pub fn and(self, fields: Value) -> Self {
        let mut body = self.json();
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Self { body: body.to_string().into(), ..self }
    }

    pub fn under_key(self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self }
    }

    pub fn gzipped(self) -> Self {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.body).unwrap();
        let properties = self.properties.with_content_encoding("gzip".into());
        Self { body: encoder.finish().unwrap(), properties, ..self }
    }

    pub fn expiring_in(self, millis: u32) -> Self {
        Self { properties: self.properties.with_expiration(millis.to_string().into()), ..self }
    }

    /// Whether it comes of the messages that `Rig::output` sends.
    pub fn is_marker(&self) -> bool {
        self.body.len() < 1000 && String::from_utf8_lossy(&self.body).contains("_id\":\"marker\"")
    }

    /// Makes it a subflow's message.
    pub fn under(self, parent: &str) -> Self {
        self.and(json!({"parent_run": {"flow_id": "f", "run_id": parent}}))
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        let value = self.properties.headers().as_ref()?.inner().get(name)?;
        Some(value.as_long_string().map_or_else(|| format!("{value:?}"), ToString::to_string))
    }

    pub fn id(&self) -> String {
        self.header("x-flowgate-id").unwrap()
    }
}

fn in_run(key: &str, run: &str, fields: Value) -> Message {
    Message::new(key, json!({"flow_id": "f", "run_id": run})).and(fields)
}

pub fn record(run: &str, id: &str, fields: Value) -> Message {
    in_run("flow.record", run, json!({"record_id": id})).and(fields)
}

/// Records that are told apart by their `seq` alone.
pub fn numbered(run: &str, seqs: impl IntoIterator<Item = u32>) -> Vec<Message> {
    seqs.into_iter().map(|seq| in_run("flow.record", run, json!({"seq": seq}))).collect()
}

pub fn page(run: &str, page: impl Into<Value>) -> Message {
    in_run("flow.page", run, json!({"page": page.into()}))
}

pub fn expect(run: &str, expected: Value) -> Message {
    in_run("flow.expect", run, json!({"expected": expected}))
}

pub fn job(run: &str, id: &str, status: &str) -> Message {
    in_run("flow.job", run, json!({"job_id": id, "status": status}))
}

pub fn finished(run: impl Into<Value>) -> Message {
    Message::new("flow.finished", json!({"flow_id": "f", "run_id": run.into()}))
}

pub fn command(agent: &str, command_type: &str) -> Message {
    Message::new("command.request", json!({"agent_id": agent, "command_type": command_type}))
}

pub fn status(id: &str, status: &str) -> Message {
    Message::new("command.status", json!({"command_id": id, "status": status}))
}

pub fn keys(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| message.key.as_str()).collect()
}

/// One field of each body.
pub fn field(messages: &[Message], name: &str) -> Vec<Value> {
    messages.iter().map(|message| message.json()[name].clone()).collect()
}
