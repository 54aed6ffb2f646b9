//! What a replay says became of each letter.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::rig::*;

async fn with_unroutable(count: u32) -> Rig {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.send_all(numbered("r", 1..=count)).await;
    until("the letters", async || gate.count("dead_letters").await == i64::from(count)).await;
    gate
}

#[tokio::test]
async fn letters_that_come_back_are_reported_so_and_count_once() {
    let gate = with_unroutable(3000).await;
    let fates = gate.cli("dlq replay --all --json").await.expect(4).lines();
    assert_eq!(fates.len(), 3000);
    for fate in &fates {
        assert_has(fate, json!({"outcome": "dead_letter", "reason": "unroutable"}));
        assert!(fate["came_back_as"].as_i64() > Some(3000));
    }
    assert_eq!(gate.count("dead_letters").await, 3000);

    gate.bind_sink().await;
    gate.cli("dlq replay --all").await.expect(0).says("3000").says("forwarded");
    assert_eq!(gate.amqp.depth(&gate.name("sink")).await, 3000);
    assert_has(&gate.json("stats").await[0], json!({"forwarded": 3000, "duplicates": 0}));
    assert_eq!(gate.json("audit --counted --limit 0").await.len(), 3000);
}

#[tokio::test]
async fn a_replay_takes_some_at_a_rate_and_says_what_is_parked_or_unsent() {
    let gate = with_unroutable(60).await;
    gate.bind_limited("other", "flow.record", 40).await;
    let started = Instant::now();
    let fates = gate.json("dlq replay --all --limit 30 --rate 20").await;
    assert!(started.elapsed() >= Duration::from_millis(1400));
    assert_eq!(
        Vec::from_iter(fates.iter().map(|fate| fate["id"].as_i64().unwrap())),
        Vec::from_iter(1..=30)
    );
    assert!(fates.iter().all(|fate| fate["outcome"] == "forwarded"));

    let fates = gate.json("dlq replay --all --limit 20").await;
    let parked = fates.iter().filter(|fate| fate["outcome"] == "parked").count() as u32;
    assert_eq!(gate.amqp.depth(&gate.name("other")).await + parked, 50);
    assert!(parked > 0);

    gate.stop_workers().await;
    assert!(gate.json("dlq replay --all").await.iter().all(|fate| fate["outcome"] == "queued"));
}

#[tokio::test]
async fn a_run_leads_to_every_letter_that_concerns_it() {
    let gate = Rig::start().await;
    gate.pass([Message::raw("flow.record", "before")]).await;
    gate.pass([
        expect("r", json!({"records": 2, "subflows": 2})),
        Message::raw("flow.record", r#"{"flow_id": "f", "items": [1,], "run_id": "r",}"#),
        Message::raw(
            "flow.record",
            *b"{\"city\": \"Z\xfcrich\", \"flow_id\": \"f\", \"run_id\": \"r\"}",
        ),
        expect("child", json!({"records": 1})).under("r"),
        record("grandchild", "", json!({"seq": 0.5})).under("child"),
        record("refused", "", json!({"seq": 0.5})).under("r"),
        record("stranger", "", json!({"seq": 0.5})),
        Message::raw("flow.record", "not JSON"),
    ])
    .await;
    let shown = gate.json("runs show f r").await.remove(0);
    assert_eq!(shown["dead_letters"], json!({"own": 2, "of_subflows": 2, "unnamed": 1}));
    gate.cli("runs show f r").await.says("--run 'r' --subflows").says("--unnamed");
    assert_eq!(gate.json("dlq list --flow f --run r --subflows").await.len(), 4);
    let unnamed = gate.json("dlq list --flow f --run r --unnamed").await;
    assert_eq!(Vec::from_iter(unnamed.iter().map(|letter| &letter["body_start"])), ["not JSON"]);

    gate.delete_sink().await;
    gate.send(record("unheard", "a", json!({"expected": {"records": 1}}))).await;
    gate.letters(9).await;
    assert_has(
        &gate.json("runs show f unheard").await[0],
        json!({"state": "completed", "dead_letters": {"own": 2}}),
    );
    assert!(
        gate.worker()
            .get("/run?flow_id=f&run_id=unheard")
            .await
            .1
            .contains("It has 2 dead letters")
    );
}
