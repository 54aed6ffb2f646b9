//! Broker policies that reach flowgate's queues.

use serde_json::{Value, json};

use super::workers::kill_at_random;
use crate::rig::checker::Findings;
use crate::rig::*;

async fn findings(gate: &Rig, level: &str) -> Vec<Value> {
    let mut findings = gate.doctor().await.lines();
    findings.retain(|finding| finding["check"] == "policies" && finding["level"] == level);
    findings
}

#[tokio::test]
async fn a_catch_all_policy_causes_no_loss_no_stall_and_no_stray_copies() {
    let gate = Rig::bare(&[]);
    let their_exchange = gate.name("theirs");
    gate.amqp.fanout(&their_exchange).await;
    gate.amqp.queue(&gate.name("other"), table(json!({})), &their_exchange, "").await;
    let all = json!({"dead-letter-exchange": their_exchange, "overflow": "reject-publish", "message-ttl": 600_000});
    gate.set_policy("all", ".*", 0, all).await;
    gate.add_worker().await;
    gate.bind_sink().await;
    gate.stop_workers().await;
    gate.assert_exact(&gate.under_load(Load::default(), kill_at_random(&gate, 6, 3)).await).await;
    assert_eq!(gate.amqp.depth(&gate.name("other")).await, 0);
}

#[tokio::test]
async fn a_ttl_that_empties_the_receipts_and_witnesses_loses_nothing() {
    let gate = Rig::idle(&[]).await;
    gate.set_policy("brief", "(receipts|witness)", 0, json!({"message-ttl": 50})).await;
    let published = gate.under_load(Load::default(), kill_at_random(&gate, 6, 4)).await;
    gate.assert_findings(&published, |Findings { repeated, .. }| Findings {
        repeated,
        ..Findings::default()
    })
    .await;
}

#[tokio::test]
async fn input_that_expires_while_workers_are_down_is_a_dead_letter() {
    let gate = Rig::idle(&[]).await;
    gate.set_policy("brief", "commands$", 0, json!({"message-ttl": 100})).await;
    gate.amqp.purge(&gate.name("flows")).await;
    gate.send_all([record("r", "a", json!({})).expiring_in(100), command("kiosk", "restart")])
        .await;
    until("both to expire", async || gate.amqp.depth(&gate.name("dead")).await == 2).await;
    let warning = findings(&gate, "warn").await.remove(0);
    assert!(
        warning["detail"]
            .as_str()
            .unwrap()
            .contains(&format!("{:?} sets message-ttl", gate.name("brief")))
    );

    gate.add_worker().await;
    assert!(gate.letters(2).await.iter().all(|letter| letter["reason"] == "expired"));
    gate.json("dlq replay --all").await;
    until("the replays", async || gate.amqp.depth(&gate.name("sink")).await == 2).await;
    for key in [0; 2].map(|_| gate.next_within(PATIENCE)) {
        assert!(key.await.unwrap().header("x-death").is_none());
    }
}

#[tokio::test]
async fn a_full_input_queue_refuses_and_one_that_drops_leaves_dead_letters() {
    let gate = Rig::idle(&[]).await;
    gate.set_policy("short", "commands$", 0, json!({"max-length": 5})).await;
    let request = |n: u32| command(&n.to_string(), "restart");
    let mut taken = 0;
    while gate.amqp.try_publish(&gate.name("in"), &[request(taken)]).await.is_ok() {
        taken += 1;
        assert!(taken < 1000, "nothing was refused");
    }
    assert!(
        findings(&gate, "warn").await[0]["detail"]
            .as_str()
            .unwrap()
            .contains("producers are refused")
    );

    gate.set_policy("short", "commands$", 0, json!({"max-length": 5, "overflow": "drop-head"}))
        .await;
    gate.send_all((1000..1010).map(request)).await;
    gate.add_worker().await;
    until("every command", async || gate.count("audit").await >= i64::from(taken) + 10).await;
    let dropped =
        gate.count("dead_letters WHERE reason = 'dropped' AND cause LIKE '%maxlen%'").await;
    assert!(dropped >= 10, "{dropped}");
}

#[tokio::test]
async fn input_past_a_delivery_limit_is_a_dead_letter() {
    let gate = Rig::idle(&[]).await;
    gate.set_policy("impatient", "commands$", 0, json!({"delivery-limit": 1})).await;
    gate.send(command("kiosk", "restart")).await;
    until("the limit", async || {
        drop(gate.amqp.read(&gate.name("commands")).await);
        gate.amqp.depth(&gate.name("dead")).await == 1
    })
    .await;
    gate.add_worker().await;
    assert_has(
        &gate.letters(1).await[0],
        json!({"reason": "dropped", "routing_key": "command.request"}),
    );
}

#[tokio::test]
async fn doctor_gives_the_policy_that_makes_an_existing_queue_safe() {
    let gate = Rig::bare(&[]);
    gate.amqp
        .queue(
            &gate.name("flows"),
            table(json!({"x-queue-type": "quorum"})),
            "amq.direct",
            &gate.ns,
        )
        .await;
    gate.add_worker().await;
    gate.set_policy("brief", "flows$", 3, json!({"message-ttl": 600_000})).await;
    // The broker passes over this one, for a key that quorum queues lack.
    gate.set_policy("streams", "flows$", 9, json!({"max-age": "1D"})).await;
    gate.doctor().await.expect(1).says("brief").says("never reaches flowgate");

    let command = findings(&gate, "warn").await[0]["fix"].as_str().unwrap().to_owned();
    assert!(
        command.starts_with("rabbitmqctl set_policy -p '/' --apply-to queues --priority 4"),
        "{command}"
    );
    let definition = command.rsplit('\'').nth(1).unwrap();
    gate.set_policy("flows", "flows$", 4, serde_json::from_str(definition).unwrap()).await;
    gate.doctor().await.expect(0).says("becomes a dead letter");
}
