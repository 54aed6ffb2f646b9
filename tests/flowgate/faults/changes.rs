//! For each id the consumer gets exactly the producer's changes, under kills, Redis faults and cleanups.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::rig::proxy::Proxy;
use crate::rig::*;

/// For each flow and id, what a consumer can tell apart of each message.
type Histories = BTreeMap<String, Vec<(String, Value, Value)>>;

/// Adds a message unless it repeats the last under its id, or is older than that.
fn note_change(histories: &mut Histories, message: &Message) {
    let (name, change) = change_of(message);
    let history = histories.entry(name).or_default();
    if history.last().is_none_or(|last| *last != change && last.2.as_u64() <= change.2.as_u64()) {
        history.push(change);
    }
}

fn change_of(message: &Message) -> (String, (String, Value, Value)) {
    let body = message.json();
    let name = json!([body["flow_id"], body["record_id"], body["page"]]).to_string();
    (name, (message.key.clone(), body["state"].clone(), body["version"].clone()))
}

/// Few ids and fewer states, so that most messages repeat or change back. One flow has no run id.
fn random_change(rng: &mut Rng, round: u32) -> Message {
    let (run, id) = (round.to_string(), rng.u32(..12).to_string());
    let message = match rng.u32(..8) {
        0 => page(&run, id),
        1 => record(&run, &id, json!({})).under_key("flow.record.deleted"),
        _ => record(&run, &id, json!({})),
    };
    let flow = match rng.u32(..3) {
        0 => json!({"flow_id": "endless", "run_id": null}),
        1 => json!({"flow_id": "versioned", "version": round + rng.u32(..4)}),
        _ => json!({}),
    };
    message.and(flow).and(json!({"state": rng.u32(..2)}))
}

async fn holds_under_faults(seed: u64, rounds: u32) {
    let settings = [
        ("FLOWS__PER_FLOW", "{versioned = {version = '/version'}}"),
        ("FLOWS__FINISH_GRACE", "0s"),
    ];
    let gate = Rig::idle(&settings).await;
    let redis = Proxy::to(&gate.env["REDIS_URL"]).await;
    // One worker never reaches Redis, so the marks of the others go out of date unseen.
    let unreachable = format!("redis://127.0.0.1:{}", free_port());
    let spawn =
        |n: usize| gate.spawn(&[("REDIS_URL", if n == 0 { &unreachable } else { &redis.url })]);
    let mut workers = Vec::from_iter((0..3).map(spawn));
    let (mut rng, mut wanted) = (Rng::with_seed(seed), Histories::new());
    for round in 0..rounds {
        for _ in 0..10 {
            let messages =
                Vec::from_iter((0..rng.u32(1..60)).map(|_| random_change(&mut rng, round)));
            messages.iter().for_each(|message| note_change(&mut wanted, message));
            gate.send_all(messages).await;
            pause(rng.u64(..40)).await;
            match rng.usize(..12) {
                victim @ 0..3 => {
                    workers[victim].kill();
                    workers[victim] = spawn(victim);
                }
                3 => redis.cut(),
                4 => gate.redis_keys().iter().take(50).for_each(|key| gate.redis(&["DEL", key])),
                _ => {}
            }
        }
        let run = || finished(round.to_string());
        gate.send_all([run(), run().and(json!({"flow_id": "versioned"}))]).await;
    }

    let out = gate.output().await;
    let mut found = Histories::new();
    for message in gate.less_repeats_of_an_old_broker(out).await {
        if message.json().get("event").is_none() {
            let (name, change) = change_of(&message);
            found.entry(name).or_default().push(change);
        }
    }
    for (name, history) in &wanted {
        assert_eq!(found.get(name), Some(history), "seed {seed}: {name}");
    }
    assert!(gate.count("runs WHERE closed_at IS NOT NULL").await > 0, "no cleanup ran meanwhile");
    assert_eq!(gate.count("dead_letters").await, 0);
}

#[tokio::test]
async fn every_change_arrives_once_and_in_order() {
    holds_under_faults(1, 20).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn every_change_arrives_once_and_in_order_with_more_seeds() {
    for seed in 2..5 {
        holds_under_faults(seed, 40).await;
    }
}
