//! Order, expiration, and how workers share the lanes.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn a_first_delivery_is_neither_dead_nor_redelivered() {
    let gate = Rig::start().await;
    gate.send_all([record("r", "a", json!({"expected": {"records": 1}})), command("a", "restart")])
        .await;
    let channel = gate.amqp.channel().await;
    for _ in 0..3 {
        let get =
            async || channel.basic_get(gate.name("sink").into(), Default::default()).await.unwrap();
        let delivery = eventually("a message", get).await.delivery;
        let headers = delivery.properties.headers().clone().unwrap();
        let mut names = Vec::from_iter(headers.inner().keys().map(ToString::to_string));
        // RabbitMQ 3.10 adds this to whatever `basic.get` returns.
        names.retain(|name| name != "x-delivery-count");
        assert_eq!(names, ["x-flowgate-batch", "x-flowgate-id"]);
        assert!(!delivery.redelivered);
    }
}

#[tokio::test]
async fn a_command_expires_in_its_consumers_queue() {
    let gate = Rig::start().await;
    gate.output().await;
    gate.amqp
        .queue(&gate.name("other"), table(json!({})), &gate.name("out"), "command.request")
        .await;
    gate.send(command("kiosk", "restart").expiring_in(3000)).await;
    for depth in [1, 0] {
        until("the depth", async || gate.amqp.depth(&gate.name("other")).await == depth).await;
    }
}

#[tokio::test]
async fn every_id_ends_on_its_last_version_while_workers_come_and_go() {
    let gate = Rig::start().await;
    gate.add_worker().await;
    let versions =
        (0..1000).flat_map(|id| [1, 2, 3].map(|v| record("r", &id.to_string(), json!({"v": v}))));
    let versions = Vec::from_iter(versions);
    for chunk in versions.chunks(750) {
        let leaving = gate.workers.lock().unwrap().remove(0);
        tokio::join!(gate.send_all(chunk.to_vec()), leaving.terminate(), gate.add_worker());
    }
    let out = gate.output().await;
    assert_eq!(
        Vec::from_iter(out.iter().map(Message::json)),
        Vec::from_iter(versions.iter().map(Message::json))
    );
}

#[tokio::test]
async fn workers_share_the_lanes_and_hand_them_over_cleanly() {
    let gate = Rig::start().await;
    let owners = async || {
        let lanes = gate.json("outbox").await;
        let owners = lanes.iter().map(|lane| lane["owner"].as_str().map(String::from));
        owners.collect::<Option<std::collections::HashSet<_>>>().map(|owners| owners.len())
    };
    let changes = async {
        let second = gate.add_worker().await;
        until("a lane each", async || owners().await == Some(2)).await;
        let first = gate.workers.lock().unwrap().remove(0);
        first.terminate().await;
        until("both lanes on one worker", async || owners().await == Some(1)).await;
        assert_eq!(second.log().matches(r#""settled":"clean""#).count(), 2, "{}", second.log());
    };
    // A clean hand-over needs no receipts, so it repeats nothing on an old broker either.
    gate.assert_findings(&gate.under_load(Load::default(), changes).await, |_| Default::default())
        .await;
}

#[tokio::test]
async fn a_message_that_waits_with_no_worker_is_loud() {
    let gate = Rig::start().await;
    gate.pass([expect("r", json!({"records": 1}))]).await;
    gate.stop_workers().await;
    gate.json("runs complete f r").await;
    assert_has(
        &gate.json("outbox").await[0],
        json!({"lane": "flows", "waiting": 1, "owner": null}),
    );
    until("doctor to fail", async || gate.cli("doctor").await.code == Some(1)).await;
    gate.cli("outbox").await.expect(0).says("1 message unsent").says("no worker owns the lane");
    gate.add_worker().await;
    assert_eq!(keys(&gate.output().await), ["flow.completed"]);
}

#[tokio::test]
async fn the_outbox_shrinks_beside_an_old_snapshot_but_keeps_what_is_unsent() {
    let (gate, mut rng) = (Rig::start().await, fastrand::Rng::with_seed(1));
    let noise = String::from_iter((0..6 << 20).map(|_| rng.alphanumeric()));
    gate.delete_sink().await;
    gate.send_all(["a", "b", "c"].map(|id| record("r", id, json!({"noise": noise})))).await;
    until("three letters", async || gate.count("dead_letters").await == 3).await;
    gate.stop_workers().await;
    gate.bind_sink().await;
    let mut beside = gate.database().await;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    sqlx::raw_sql(begin).execute(&mut beside).await.unwrap();

    gate.cli("dlq replay --reason unroutable").await.expect(0);
    gate.sql("SELECT shrink_outbox(), shrink_outbox()").await;
    let large_halves = "pg_partition_tree('outbox') WHERE pg_table_size(relid) >= 8 * 1024 * 1024";
    assert!(gate.count(large_halves).await > 0);
    gate.add_worker().await;
    assert_eq!(keys(&gate.output().await), ["flow.record"; 3]);
    until("the outbox to shrink", async || gate.count(large_halves).await == 0).await;
}
