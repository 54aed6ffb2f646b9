//! Removes a namespace from all three servers.

use serde::Serialize;

use super::{BadRequest, Error, Ops, Result, counted};
use crate::housekeeping::lanes::unbind;
use crate::ledger::SchemaState;
use crate::message::{Lane, Queue};

/// What version 1 declared besides. Each name is a queue's, an exchange's, or both.
const OF_VERSION_1: [&str; 4] = ["hold.flows", "hold.commands", "hold.returns", "tick"];

/// What was removed, or on a dry run would be.
#[derive(Debug, Default, Serialize)]
pub struct Destroyed {
    /// Input queues.
    pub queues: usize,
    /// In those queues and in the outboxes.
    pub messages: i64,
    pub dead_letters: i64,
    pub redis_keys: i64,
    /// Whether PostgreSQL had the schema.
    pub schema: bool,
}

impl Ops {
    /// Consumers' own queues stay. The schema goes last, so after a failure this can be run again.
    pub async fn destroy(&self, dry_run: bool) -> Result<Destroyed> {
        let (ledger, config) = (&self.backend.ledger, self.config());
        let state = ledger.schema_state().await?;
        let backlog = self.backlog().await?;
        let mut found = Destroyed {
            queues: backlog.len(),
            messages: backlog.iter().map(|queue| i64::from(queue.messages)).sum(),
            schema: ledger.has_schema().await?,
            ..Destroyed::default()
        };
        // Only the broker knows of a worker that is frozen, or of another version.
        let mut workers = usize::from(backlog.iter().any(|queue| queue.consumers > 0));
        if found.schema && state != SchemaState::Older {
            state.check().map_err(Error::failed)?;
            let mut tx = self.read().await?;
            workers = workers.max(tx.workers().live().await?.len());
            found.dead_letters = tx.statistics().outstanding().await?.dead_letters;
            found.messages +=
                tx.outbox().figures().await?.iter().map(|lane| lane.waiting()).sum::<i64>();
        }
        if workers > 0 {
            let running = counted(workers as u64, "worker");
            return Err(BadRequest(format!(
                "namespace {} has {running} running: stop them first",
                config.namespace
            )));
        }
        found.redis_keys = self.backend.cache.forget_all(dry_run).await?;
        if !dry_run {
            self.remove_everything().await?;
        }
        Ok(found)
    }

    /// From the broker and PostgreSQL, without looking for workers. The keys in Redis expire by themselves.
    pub(crate) async fn remove_everything(&self) -> Result<()> {
        let ledger = &self.backend.ledger;
        self.destroy_topology(ledger.schema_state().await? == SchemaState::Current).await?;
        Ok(ledger.destroy().await?)
    }

    async fn destroy_topology(&self, has_tables: bool) -> Result<()> {
        let (broker, config) = (&self.backend.broker, self.config());
        let link = broker.connect("destroy").await?;
        let mut lanes = Vec::from(Lane::BUILT_IN);
        lanes.extend(config.lanes.iter().flat_map(|(name, settings)| settings.partitions(name)));
        if has_tables {
            let mut tx = self.read().await?;
            lanes.extend(tx.lanes().list().await?.iter().map(|state| state.lane()));
            for lane in tx.added_lanes().list().await? {
                unbind(&mut tx, &link, lane.bindings.iter().rev().collect()).await?;
            }
            for queue in tx.broker_queues().list().await? {
                link.delete_queue(&queue.name).await?;
            }
        }
        lanes.sort_by(|a, b| a.name.cmp(&b.name));
        lanes.dedup();
        // Input queues dead-letter to `NS.dead`, which belongs to the commands lane.
        lanes.sort_by_key(|lane| lane.inputs().contains(&Queue::Dead));
        for lane in &lanes {
            link.delete_lane_exchanges(lane).await?;
            link.delete_lane_queues(lane).await?;
        }
        for name in OF_VERSION_1 {
            link.delete_queue(&broker.names.of(name)).await?;
        }
        link.delete_exchanges(OF_VERSION_1).await?;
        link.delete_shared_exchanges().await?;
        link.close().await;
        Ok(())
    }
}
