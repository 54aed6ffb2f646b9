//! What lanes and partitions buy.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::drain::*;
use crate::latency::percentiles;
use crate::rig::{Message, PATIENCE, Rig, Worker, expect, numbered, pause, table};
use crate::{Bench, cpu};

fn partitioned(count: u32) -> String {
    format!(r#"{{ bulk = {{ kind = "flows", partitions = {count} }} }}"#)
}

/// The same bodies and duplicates, as records and as plain messages with a `message_id`.
pub async fn plain(bench: &Bench) {
    let (records, mut plain) = (Traffic::headline(), Traffic::headline());
    for message in &mut plain.messages {
        let id = message.json()["record_id"].as_str().unwrap().into();
        message.properties = message.properties.clone().with_message_id(id);
    }
    plain.exchange = "in.orders";
    let (mut as_records, mut as_plain) = (Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        as_records.push(drain(bench, &bench.rig(&[]).await, &records, EXACT).await);
        let rig = bench.rig(&[("LANES", r#"{ orders = { kind = "plain" } }"#)]).await;
        rig.bind_sink_to("orders").await;
        as_plain.push(drain(bench, &rig, &plain, EXACT).await);
    }
    report([("records", as_records), ("a plain lane", as_plain)]);
}

/// Runs of 20 records, one every 500 ms, while a million are drained from another lane.
pub async fn backfill(bench: &Bench) {
    let rig = bench.rig(&[("LANES", r#"{ backfill = { kind = "flows" } }"#)]).await;
    for first in (0..1_000_000).step_by(50_000) {
        rig.send_to("backfill", (first..first + 50_000).map(|n| product("big", n, 460))).await;
    }
    let events = rig.name("other");
    rig.amqp
        .queue(
            &events,
            table(json!({"x-queue-type": "quorum"})),
            &rig.name("out"),
            "flow.completed",
        )
        .await;
    let (mut events, mut waits) = (rig.amqp.read(&events).await, Vec::new());
    rig.add_worker().await;
    while rig.amqp.depth(&rig.name("lane.backfill")).await > 10_000 {
        let (run, sent) = (waits.len().to_string(), Instant::now());
        let messages =
            numbered(&run, 1..=20).into_iter().chain([expect(&run, json!({"records": 20}))]);
        tokio::join!(rig.send_all(messages), async { events.next(PATIENCE).await.unwrap() });
        waits.push(sent.elapsed());
        pause(500).await;
    }
    percentiles("a 20-record run behind a million", waits);
}

/// Holds a worker to a tenth of a core, by stopping it whenever it is ahead of that.
async fn throttle(worker: &Worker) {
    // Starting `kill` for each signal would take a share of the cores that the servers need.
    let mut shell = tokio::process::Command::new("sh");
    let mut shell = shell.stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut commands = shell.stdin.take().unwrap();
    let (started, used_before, mut is_stopped) = (Instant::now(), cpu::seconds(worker.id()), false);
    loop {
        pause(10).await;
        let is_ahead =
            cpu::seconds(worker.id()) - used_before > started.elapsed().as_secs_f64() / 10.0;
        if std::mem::replace(&mut is_stopped, is_ahead) != is_ahead {
            let kill =
                format!("kill -{} {}\n", if is_ahead { "STOP" } else { "CONT" }, worker.id());
            commands.write_all(kill.as_bytes()).await.unwrap();
        }
    }
}

/// Ten seconds with a backlog in every partition.
async fn throttled(bench: &Bench, rig: &Rig, count: usize) -> Drained {
    let of_tenant = |n: u32| -> Message {
        let tenant = n % 256;
        product(&tenant.to_string(), n, 460).under_key(&format!("flow.record.{tenant}"))
    };
    rig.send_to("bulk", (0..100_000 * count as u32).map(of_tenant)).await;
    let workers: Vec<_> = (0..count).map(|_| rig.spawn(&[])).collect();
    let measure = async {
        rig.until_shared("bulk", &vec![8 / count; count]).await;
        pause(5000).await;
        let ids = Vec::from_iter(workers.iter().map(Worker::id));
        let before = rig.amqp.depth(&rig.name("sink")).await;
        let (seconds_before, started) = (bench.cpu_seconds(&ids), Instant::now());
        pause(10_000).await;
        let messages = f64::from(rig.amqp.depth(&rig.name("sink")).await - before);
        Drained {
            per_second: messages / started.elapsed().as_secs_f64(),
            peak_mib: workers.iter().map(Worker::peak_mib).max().unwrap(),
            micros: cpu::micros_each(seconds_before, bench.cpu_seconds(&ids), messages),
        }
    };
    tokio::select! {
        measured = measure => measured,
        _ = futures_util::future::join_all(workers.iter().map(throttle)) => unreachable!("it never ends"),
    }
}

pub async fn pods(bench: &Bench) {
    let (lanes, mut one, mut four) = (partitioned(8), Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        for (count, rounds) in [(1, &mut one), (4, &mut four)] {
            rounds.push(throttled(bench, &bench.rig(&[("LANES", &lanes)]).await, count).await);
        }
    }
    report([("one worker at a tenth of a core", one), ("four such workers", four)]);
}

/// How soon 64 partitions are shared out anew, and what they cost while idle.
pub async fn partitions(bench: &Bench) {
    let rig = bench.rig(&[("LANES", &partitioned(64))]).await;
    let first = rig.add_worker().await;
    rig.until_shared("bulk", &[64]).await;
    idle_cost("the owner of 64 partitions", &first).await;
    let (second, started) = (rig.spawn(&[]), Instant::now());
    rig.until_shared("bulk", &[32, 32]).await;
    println!("  {:<40} {:.1?}", "shared after a start", started.elapsed());
    idle_cost("the owner of 32", &second).await;
    let started = Instant::now();
    tokio::join!(second.terminate(), rig.until_shared("bulk", &[64]));
    println!("  {:<40} {:.1?}", "shared after a stop", started.elapsed());
    let third = rig.spawn(&[]);
    rig.until_shared("bulk", &[32, 32]).await;
    third.kill();
    let started = Instant::now();
    rig.until_shared("bulk", &[64]).await;
    println!("  {:<40} {:.1?}", "shared after a kill", started.elapsed());
}

pub async fn idle_cost(name: &str, worker: &Worker) {
    const PERIOD: Duration = Duration::from_secs(30);
    pause(2000).await;
    let before = cpu::seconds(worker.id());
    tokio::time::sleep(PERIOD).await;
    let share = (cpu::seconds(worker.id()) - before) / PERIOD.as_secs_f64();
    println!("  {name:<40} idle at {:.2}% of a core, {} MiB", share * 100.0, worker.peak_mib());
}
