//! A witness is a durable queue with one transient message, which no restart of its node survives.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::FieldTable;

use super::properties::short;
use super::{Link, Names};
use crate::fault::{Result, Server};

/// A call about a queue whose node is down can hang for a minute.
pub const DEAD_NODE_PATIENCE: Duration = Duration::from_secs(3);

impl Link {
    /// Plants a witness on this connection's node. Its name must never have been used before.
    pub async fn plant_witness(&self, queue: &str) -> Result<()> {
        self.declare_private_queue(queue, FieldTable::default()).await?;
        self.ask_for_confirms().await?;
        let (notes, transient) = (self.names.of(Names::NOTES), BasicProperties::default());
        let plant = async {
            let options = Default::default();
            self.channel
                .basic_publish(notes.into(), short(queue), options, &[], transient)
                .await?
                .await
        };
        Server::RabbitMq.within(super::link::CALL_TIMEOUT, plant).await.map(drop)
    }

    /// True only if the witness answers, and its node has run without a break since it was planted.
    pub async fn is_witness_intact(&self, queue: &str) -> bool {
        let state = tokio::time::timeout(DEAD_NODE_PATIENCE, self.inspect(queue)).await;
        matches!(state, Ok(Ok(Some(state))) if state.ready > 0)
    }
}
