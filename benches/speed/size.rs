//! What a new record leaves in PostgreSQL, indexes included, and in Redis.

use std::time::{Duration, Instant};

use serde_json::json;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::Bench;
use crate::drain::{EXACT, Traffic, drain, fills};
use crate::latency::publish_when_due;
use crate::rig::{Message, Rig};

pub async fn size(bench: &Bench) {
    let numbered = Traffic::records("nightly", 100_000, 460, 0).messages;
    let with_uuid =
        |record: &Message| record.clone().and(json!({"record_id": Uuid::new_v4(), "seq": null}));
    for (name, messages, is_backlog) in [
        ("a backlog", numbered.clone(), true),
        ("1,000 a second", numbered.clone(), false),
        ("the same with UUIDs and no seq", numbered.iter().map(with_uuid).collect(), false),
    ] {
        let traffic =
            Traffic { exchange: "in", forwarded: messages.len() as u32, events: 0, messages };
        let rig = bench.rig(&[]).await;
        let before = bytes(&rig).await;
        if is_backlog {
            drain(bench, &rig, &traffic, EXACT).await;
        } else {
            trickle(&rig, &traffic).await;
        }
        let after = bytes(&rig).await;
        let each = |i: usize| (after[i] - before[i]) / f64::from(traffic.forwarded);
        let [audit, memory, slots, redis] = [0, 1, 2, 3].map(each);
        println!(
            "  {name:<32} {:.0} bytes: audit {audit:.0}, memory {memory:.0}, slots {slots:.0}; and {redis:.0} in Redis",
            audit + memory + slots
        );
    }
}

async fn trickle(rig: &Rig, traffic: &Traffic) {
    rig.add_worker().await;
    let (channel, started) = (rig.amqp.channel().await, Instant::now());
    let times = (0..).map(|n| started + Duration::from_millis(n));
    publish_when_due(rig, &channel, times.zip(traffic.messages.iter().cloned())).await;
    fills(rig, traffic.forwarded).await;
}

/// Of the audit trail, the memory of ids, the slots, and Redis.
async fn bytes(rig: &Rig) -> Vec<f64> {
    let mut sizes = table_bytes(&mut rig.database().await, &["audit", "memory", "slots"]).await;
    let info: String = rig.redis(&["INFO", "memory"]);
    let used = info.lines().find_map(|line| line.strip_prefix("used_memory:"));
    sizes.push(used.unwrap().parse().unwrap());
    sizes
}

/// For each of these beginnings, the size of the tables whose names have it.
pub async fn table_bytes(database: &mut PgConnection, names: &[&str]) -> Vec<f64> {
    let sizes = "SELECT (
            SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class
            WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND starts_with(relname, name)
        ) FROM unnest($1::text[]) AS name";
    sqlx::query_scalar(sizes).bind(names).fetch_all(database).await.unwrap()
}
