//! Flows with no run id.

use serde_json::{Value, json};

use crate::rig::*;

fn click(id: u32) -> Message {
    record("", &id.to_string(), json!({"run_id": Value::Null}))
}

#[tokio::test]
async fn idleness_neither_stalls_nor_closes_one() {
    let brief = ["FLOWS__EXPIRE_AFTER", "FLOWS__STALL_AFTER", "FLOWS__MEMORY", "CLEANUP__INTERVAL"];
    let gate = Rig::with(&brief.map(|key| (key, "300ms"))).await;
    gate.send(click(1)).await;
    assert_eq!(keys(&gate.through("flow.cleaned").await), ["flow.record", "flow.cleaned"]);
    gate.send(click(2)).await;
    assert_eq!(gate.event("flow.record").await["record_id"], "2");
    assert_eq!(gate.count("dead_letters").await, 0);
}

#[tokio::test]
async fn one_with_a_total_stalls_and_still_takes_messages_after_it_has_expired() {
    let brief = [
        ("FLOWS__STALL_AFTER", "300ms"),
        ("FLOWS__EXPIRE_AFTER", "3s"),
        ("CLEANUP__INTERVAL", "300ms"),
    ];
    let gate = Rig::with(&brief).await;
    gate.send(click(1).and(json!({"expected": {"records": 2}}))).await;
    assert_eq!(
        keys(&gate.through("flow.cleaned").await),
        ["flow.record", "flow.stalled", "flow.cleaned"]
    );
    gate.send(click(2)).await;
    assert_eq!(gate.event("flow.record").await["record_id"], "2");
}

#[tokio::test]
async fn one_at_a_steady_rate_reaches_a_steady_size() {
    let brief = ["FLOWS__MEMORY", "AUDIT__RETENTION", "REDIS_TTL"].map(|key| (key, "1s"));
    let gate = Rig::with(&[&brief[..], &[("CLEANUP__INTERVAL", "200ms")]].concat()).await;
    let mut sent = 0;
    // Stored sizes must fall well behind what has been sent, while the flow never pauses.
    let is_steady = async || {
        gate.send_all((sent..sent + 20).map(click)).await;
        sent += 20;
        let mut largest = gate.redis_keys().len() as i64;
        for table in ["slots", "memory", "audit"] {
            largest = largest.max(gate.count(table).await);
        }
        gate.count("runs").await == 1 && largest > 0 && 4 * largest < sent.into()
    };
    until("a steady size", is_steady).await;
    let out = gate.output().await;
    assert_eq!(keys(&out), vec!["flow.record"; sent as usize]);
    assert_has(&gate.json("runs show f default").await[0], json!({"records": {"seen": sent}}));
}

#[tokio::test]
async fn its_slots_stop_expiring_once_it_has_a_total() {
    let gate = Rig::with(&[("FLOWS__MEMORY", "2s"), ("CLEANUP__INTERVAL", "200ms")]).await;
    gate.pass([click(1), expect("", json!({"records": 2}))]).await;
    until("rule 2 to forget it", async || gate.count("memory").await == 0).await;
    assert!(gate.pass([click(1)]).await.is_empty());
    assert_eq!(keys(&gate.pass([click(2)]).await), ["flow.record", "flow.completed"]);
}
