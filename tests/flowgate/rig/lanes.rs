//! Lanes that the settings add.

use lapin::BasicProperties;
use serde_json::{Value, json};

use super::{Message, PATIENCE, Reader, Rig, table, until};

/// A message with this `message_id` and body.
pub fn identified(key: &str, id: &str, body: impl Into<Vec<u8>>) -> Message {
    Message::raw(key, body)
        .with(BasicProperties::default().with_delivery_mode(2).with_message_id(id.into()))
}

impl Message {
    pub fn with_headers(self, headers: Value) -> Self {
        Self { properties: self.properties.with_headers(table(headers)), ..self }
    }
}

impl Reader {
    pub async fn take(&mut self, count: usize) -> Vec<Message> {
        let mut messages = Vec::new();
        while messages.len() < count {
            let next = self.next(PATIENCE).await;
            messages.push(next.unwrap_or_else(|| panic!("{} of {count} came", messages.len())));
        }
        messages
    }
}

impl Rig {
    pub async fn send_to(&self, lane: &str, messages: impl IntoIterator<Item = Message>) {
        self.amqp.publish(&self.name(&format!("in.{lane}")), &Vec::from_iter(messages)).await;
    }

    /// Binds the consumer's queue to a plain lane's output too.
    pub async fn bind_sink_to(&self, lane: &str) {
        let (arguments, output) =
            (table(json!({"x-queue-type": "quorum"})), self.name(&format!("out.{lane}")));
        self.amqp.queue(&self.name("sink"), arguments, &output, "#").await;
    }

    /// Sends messages to a plain lane of one partition, and returns what comes of them.
    pub async fn pass_through(
        &self,
        lane: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Vec<Message> {
        let marker = Message::raw("marker", fastrand::u64(..).to_string());
        self.send_to(lane, messages.into_iter().chain([marker])).await;
        let mut output = self.through("marker").await;
        output.pop();
        output
    }

    /// How many of the partitions whose names start so each live worker owns, in ascending order.
    pub async fn shares(&self, start: &str) -> Vec<usize> {
        let shares = format!(
            "SELECT count(*)::text FROM lanes JOIN workers ON id = owner
             WHERE name LIKE '{start}%' AND seen_at > now() - interval '3 s' GROUP BY id ORDER BY count(*)"
        );
        self.texts(&shares).await.iter().map(|count| count.parse().unwrap()).collect()
    }

    pub async fn until_shared(&self, start: &str, wanted: &[usize]) {
        until(&format!("shares of {wanted:?}"), async || self.shares(start).await == wanted).await;
    }
}
