//! How long one message takes, and what a worker costs when there are none.

use std::time::{Duration, Instant};

use lapin::Channel;
use serde_json::json;

use crate::Bench;
use crate::drain::product;
use crate::rig::{Message, PATIENCE, Rig, command, pause, table};

pub fn percentiles(name: &str, mut waits: Vec<Duration>) {
    waits.sort();
    let [p50, p99, most] = [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]);
    println!("  {name:<40} p50 {p50:.1?}, p99 {p99:.1?}, most {most:.1?} of {}", waits.len());
}

pub async fn publish_when_due(
    rig: &Rig,
    channel: &Channel,
    messages: impl Iterator<Item = (Instant, Message)>,
) {
    for (due, Message { key, body, properties, .. }) in messages {
        tokio::time::sleep_until(due.into()).await;
        let (exchange, options) = (rig.name("in").into(), Default::default());
        channel.basic_publish(exchange, key.into(), options, &body, properties).await.unwrap();
    }
}

/// Each wait counts from when the message was due, so a late send cannot hide a slow spell.
pub async fn latency(bench: &Bench) {
    const COUNT: u32 = 6000;
    let rig = bench.rig(&[]).await;
    rig.add_worker().await;
    rig.pass([product("warm-up", COUNT, 460)]).await;
    let (channel, started) = (rig.amqp.channel().await, Instant::now());
    let due = |n: u32| started + Duration::from_millis(5) * n;
    let records = (0..COUNT).map(|n| (due(n), product("r", n, 460)));
    let publish = publish_when_due(&rig, &channel, records);
    let mut waits = Vec::new();
    let consume = async {
        for _ in 0..COUNT {
            let seq = rig.next_within(PATIENCE).await.unwrap().json()["seq"].as_u64().unwrap();
            waits.push(due(seq as u32 - 1).elapsed());
        }
    };
    tokio::join!(publish, consume);
    percentiles("publish to consume at 200/s, exact", waits);
}

/// Commands, one every 200 ms, while a worker drains a million records.
pub async fn overtake(bench: &Bench) {
    let rig = bench.rig(&[]).await;
    for first in (0..1_000_000).step_by(50_000) {
        rig.send_all((first..first + 50_000).map(|n| product("r", n, 460))).await;
    }
    rig.amqp
        .queue(
            &rig.name("other"),
            table(json!({"x-queue-type": "quorum"})),
            &rig.name("out"),
            "command.#",
        )
        .await;
    let (mut commands, worker) = (rig.amqp.read(&rig.name("other")).await, rig.add_worker().await);
    let mut waits = Vec::new();
    while rig.amqp.depth(&rig.name("flows")).await > 10_000 {
        let sent = Instant::now();
        tokio::join!(rig.send(command(&waits.len().to_string(), "restart")), async {
            commands.next(PATIENCE).await.unwrap();
        });
        waits.push(sent.elapsed());
        pause(200).await;
    }
    percentiles("a command behind a million records", waits);
    println!("  {:<40} {} MiB", "the worker's peak memory", worker.peak_mib());
}

pub async fn idle(bench: &Bench) {
    let rig = bench.rig(&[]).await;
    crate::lanes::idle_cost("a worker", &rig.add_worker().await).await;
}
