//! The workers that flowgate is compared with. They use the same crates, queues and durability.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::{Channel, Consumer};
use redis::aio::MultiplexedConnection;
use serde::Deserialize;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{PgPool, query, query_scalar};

use crate::rig::Amqp;

/// 128 at once is slower. 2,048 at once is no faster, and nor are 16 or 64 connections.
const AT_ONCE: u16 = 512;
const CONNECTIONS: u32 = 32;
const RELAY_BATCH: usize = 1000;

/// Their tables have only the indexes that they cannot do without.
pub const TABLES: &str = "
    CREATE TABLE plain_audit (id bigserial PRIMARY KEY, at timestamptz DEFAULT now(), flow_id text, run_id text, record_id text, outcome text);
    CREATE TABLE plain_commands (id bigserial PRIMARY KEY, at timestamptz DEFAULT now(), agent_id text, command_type text, status text);
    CREATE INDEX ON plain_commands (agent_id, command_type, at)";

#[derive(Deserialize)]
struct Record<'a> {
    flow_id: &'a str,
    run_id: &'a str,
    record_id: &'a str,
}

#[derive(Deserialize)]
struct Command<'a> {
    agent_id: &'a str,
    command_type: &'a str,
}

struct Baseline {
    ns: String,
    output: Channel,
    redis: MultiplexedConnection,
    database: PgPool,
}

/// Runs until it is killed.
pub async fn run(name: &str) -> Result<()> {
    let setting = |name: &str| std::env::var(format!("FLOWGATE_{name}"));
    let (amqp, ns) = (Amqp::new(&setting("AMQP_URL")?), setting("NAMESPACE")?);
    let output = amqp.try_channel().await?;
    output.confirm_select(Default::default()).await?;
    let options =
        setting("DATABASE_URL")?.parse::<PgConnectOptions>()?.options([("search_path", &ns)]);
    let unhurried = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let baseline = Arc::new(Baseline {
        redis: redis::Client::open(setting("REDIS_URL")?)?
            .get_multiplexed_async_connection_with_config(&unhurried)
            .await?,
        database: PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .test_before_acquire(false)
            .connect_lazy_with(options),
        ns,
        output,
    });
    let (queue, prefetch) = match name {
        "textbook" => ("flows", AT_ONCE),
        "count-then-insert" => ("commands", AT_ONCE),
        _ => ("flows", 3 * RELAY_BATCH as u16),
    };
    let input = amqp.try_channel().await?;
    input.basic_qos(prefetch, Default::default()).await?;
    let queue_name = format!("{}.{queue}", baseline.ns).into();
    let mut deliveries =
        input.basic_consume(queue_name, "".into(), Default::default(), Default::default()).await?;
    if name == "ceiling" {
        return baseline.relay(deliveries).await;
    }
    while let Some(delivery) = deliveries.next().await.transpose()? {
        let baseline = baseline.clone();
        tokio::spawn(async move { baseline.handle(queue, delivery).await.unwrap() });
    }
    Ok(())
}

impl Baseline {
    async fn handle(&self, queue: &str, delivery: Delivery) -> Result<()> {
        let passes = match queue {
            "flows" => self.textbook(serde_json::from_slice(&delivery.data)?).await?,
            _ => self.count_then_insert(serde_json::from_slice(&delivery.data)?).await?,
        };
        if passes {
            self.publish(&[&delivery]).await?;
        }
        delivery.ack(BasicAckOptions::default()).await?;
        Ok(())
    }

    async fn textbook(&self, Record { flow_id, run_id, record_id }: Record<'_>) -> Result<bool> {
        let mut set = redis::cmd("SET");
        set.arg(format!("{}:{flow_id}:{run_id}:{record_id}", self.ns))
            .arg(&["1", "NX", "EX", "3600"]);
        let is_new: bool = set.query_async(&mut self.redis.clone()).await?;
        let insert = query(
            "INSERT INTO plain_audit (flow_id, run_id, record_id, outcome) VALUES ($1, $2, $3, $4)",
        );
        insert
            .bind(flow_id)
            .bind(run_id)
            .bind(record_id)
            .bind(if is_new { "forwarded" } else { "duplicate" })
            .execute(&self.database)
            .await?;
        Ok(is_new)
    }

    async fn count_then_insert(
        &self,
        Command { agent_id, command_type }: Command<'_>,
    ) -> Result<bool> {
        let mut connection = self.database.acquire().await?;
        let count = "SELECT count(*) FROM plain_commands WHERE agent_id = $1 AND command_type = $2
            AND status IN ('pending', 'sent') AND at > now() - interval '5 minutes'";
        let open: i64 = query_scalar(count)
            .bind(agent_id)
            .bind(command_type)
            .fetch_one(&mut *connection)
            .await?;
        if open == 0 {
            let insert = query(
                "INSERT INTO plain_commands (agent_id, command_type, status) VALUES ($1, $2, 'pending')",
            );
            insert.bind(agent_id).bind(command_type).execute(&mut *connection).await?;
        }
        Ok(open == 0)
    }

    /// Drops repeats by a set in memory, so that the broker does the same work as for the others.
    async fn relay(&self, deliveries: Consumer) -> Result<()> {
        let mut seen = HashSet::new();
        let batches = deliveries.ready_chunks(RELAY_BATCH).map(|batch| {
            let batch: Vec<_> = batch.into_iter().map(Result::unwrap).collect();
            let is_new = |delivery: &Delivery| {
                seen.insert(
                    serde_json::from_slice::<Record<'_>>(&delivery.data)
                        .unwrap()
                        .record_id
                        .to_owned(),
                )
            };
            let passes: Vec<_> = batch.iter().map(is_new).collect();
            async move {
                let fresh = batch
                    .iter()
                    .zip(passes)
                    .filter_map(|(delivery, passes)| passes.then_some(delivery));
                self.publish(&Vec::from_iter(fresh)).await.map(|()| batch)
            }
        });
        let mut confirmed = batches.buffered(2);
        while let Some(batch) = confirmed.next().await.transpose()? {
            batch[batch.len() - 1].ack(BasicAckOptions { multiple: true }).await?;
        }
        Ok(())
    }

    async fn publish(&self, deliveries: &[&Delivery]) -> Result<()> {
        let exchange = format!("{}.out", self.ns);
        let publishes =
            deliveries.iter().map(|Delivery { routing_key, data, properties, .. }| {
                self.output.basic_publish(
                    exchange.as_str().into(),
                    routing_key.clone(),
                    Default::default(),
                    data,
                    properties.clone(),
                )
            });
        for confirm in join_all(publishes).await {
            ensure!(confirm?.await?.is_ack(), "nacked");
        }
        Ok(())
    }
}
