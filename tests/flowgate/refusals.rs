//! A consumer's queue that is full and refuses.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::*;

const BUSY: &str = "command.request.busy";

fn for_busy(n: u32) -> Message {
    Message { key: BUSY.to_owned(), ..command("busy", &format!("task-{n}")) }
}

fn for_idle() -> Message {
    Message { key: "command.request.idle".to_owned(), ..command("idle", "task") }
}

async fn parked(gate: &Rig, count: i64) {
    until("messages to be parked", async || gate.count("parked").await == count).await;
}

/// The queue `other` holds `limit` messages with this key, and no other queue is bound.
async fn limited_to(key: &str, limit: u32) -> Rig {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.bind_limited("other", key, limit).await;
    gate
}

async fn read(gate: &Rig, queue: &str, count: usize) -> Vec<Message> {
    gate.amqp.read(&gate.name(queue)).await.take(count).await
}

#[tokio::test]
async fn one_agents_full_queue_delays_no_other_and_is_loud() {
    let gate = limited_to(BUSY, 5).await;
    gate.amqp
        .queue(&gate.name("sink"), table(json!({})), &gate.name("out"), "command.request.idle")
        .await;
    gate.send_all((0..40).map(for_busy)).await;
    parked(&gate, 35).await;
    let refused_at = Instant::now();
    gate.send(for_idle()).await;
    assert_eq!(gate.through("command.request.idle").await.len(), 1);

    let worker = gate.worker();
    let alarm = r#"flowgate_delivery_blocked{lane="commands"} 1"#;
    until("the metric", async || worker.get("/metrics").await.1.contains(alarm)).await;
    assert!(refused_at.elapsed() < Duration::from_secs(10));
    gate.cli("doctor").await.expect(1).says("lane commands is blocked").says(BUSY);
    assert!(worker.get("/runs").await.1.contains("Delivery is blocked in lane commands"));
    assert_eq!(worker.get("/readyz").await.0, 200);
    let lane = gate.json("outbox").await.remove(1);
    assert_has(&lane, json!({"lane": "commands", "waiting": 35}));
    assert_has(&lane["refused"][0], json!({"key": BUSY, "messages": 35}));
    assert!(lane["oldest_seconds"].as_f64() > Some(5.0));

    // These wait behind the others, whoever sends them in the end.
    gate.send_all((40..45).map(for_busy)).await;
    parked(&gate, 40).await;
    worker.kill();
    gate.workers.lock().unwrap().clear();
    gate.add_worker().await;
    let types = field(&read(&gate, "other", 45).await, "command_type");
    assert_eq!(types, Vec::from_iter((0..45).map(|n| format!("task-{n}"))));
    parked(&gate, 0).await;
    gate.cli("doctor").await.expect(0);
}

#[tokio::test]
async fn a_healthy_queue_gets_one_message_for_each_try() {
    let gate = Rig::with(&[("DELIVERY", "direct")]).await;
    gate.bind_limited("other", "flow.record", 1).await;
    gate.send_all(numbered("r", 1..=50)).await;
    parked(&gate, 49).await;
    // It gets some of the first round, in order. Then the first refused message comes again and again.
    let (mut latest, mut tries) = (0, 0);
    while tries < 5 {
        let seq = gate.next_within(PATIENCE).await.unwrap().json()["seq"].as_u64().unwrap();
        if seq <= latest {
            assert_eq!(seq, 2);
            tries += 1;
        }
        latest = latest.max(seq);
    }
}

#[tokio::test]
async fn an_event_waits_for_its_own_runs_parked_messages_only() {
    let gate = limited_to("flow.record.slow", 1).await;
    gate.amqp.queue(&gate.name("sink"), table(json!({})), &gate.name("out"), "*.completed").await;
    let slow =
        |message: Message| Message { key: "flow.record.slow".to_owned(), ..message.under("top") };
    gate.send_all(numbered("child", 1..=3).into_iter().map(slow)).await;
    gate.send_all([
        expect("child", json!({"records": 3})),
        expect("top", json!({"subflows": 1})),
        expect("free", json!({"records": 0})),
    ])
    .await;
    assert_eq!(field(&gate.through("flow.completed").await, "run_id"), ["free"]);
    gate.cli("outbox").await.expect(0).says("behind their runs' messages");
    assert_eq!(field(&read(&gate, "other", 3).await, "seq"), [1, 2, 3]);
    assert_eq!(field(&gate.through("flow.completed").await, "run_id"), ["child", "top"]);
}

#[tokio::test]
async fn time_spent_parked_counts_against_an_expiration() {
    let gate = limited_to(BUSY, 1).await;
    gate.send_all([for_busy(0), for_busy(1).expiring_in(600_000), for_busy(2).expiring_in(2000)])
        .await;
    assert_has(
        &gate.letters(1).await[0],
        json!({"reason": "expired", "detail": "it expired in the outbox"}),
    );
    let left = read(&gate, "other", 2).await[1].properties.expiration().clone().unwrap();
    assert!((500_000..598_100).contains(&left.as_str().parse::<u32>().unwrap()), "{left}");
}

#[tokio::test]
async fn an_operator_drops_a_key_into_the_dead_letters_and_replays_it_later() {
    let gate = limited_to(BUSY, 1).await;
    gate.send_all((0..4).map(for_busy)).await;
    parked(&gate, 3).await;
    gate.cli("outbox drop command.request").await.expect(3).says("nothing is parked");
    gate.cli(&format!("outbox drop {BUSY} --dry-run")).await.expect(0).says("3 messages");
    assert_eq!(gate.count("dead_letters").await, 0);
    assert_eq!(gate.json(&format!("outbox drop {BUSY}")).await[0]["messages"], 3);
    assert!(gate.letters(3).await.iter().all(|letter| letter["reason"] == "dropped"));

    gate.amqp.delete(&gate.name("other")).await;
    gate.bind_sink().await;
    gate.json("dlq replay --reason dropped").await;
    assert_eq!(
        field(&read(&gate, "sink", 3).await, "command_type"),
        ["task-1", "task-2", "task-3"]
    );
}
