//! What a successor makes of its predecessor's receipts.

use serde_json::json;

use super::{BROKER, kill_worker_at};
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

const AFTER_ONE_RECORD: Trap = Trap { after: &[b"send flows", b"\"seq\":1}"], arrives: true };

/// Leaves one record in the consumer's queue that its sender never heard was there.
async fn killed_before_the_confirm(gate: &Rig, record: Message) {
    gate.send(record).await;
    kill_worker_at(gate, BROKER, AFTER_ONE_RECORD).await;
    until("the record", async || gate.amqp.depth(&gate.name("sink")).await == 1).await;
    assert_eq!(gate.count("outbox").await, 1);
}

#[tokio::test]
async fn a_receipt_keeps_a_message_from_being_sent_twice_and_an_operator_can_overrule_it() {
    let gate = Rig::idle(&[]).await;
    killed_before_the_confirm(&gate, numbered("r", [1]).remove(0)).await;
    let successor = gate.add_worker().await;
    let out = gate.output().await;
    if gate.amqp.is_older_than_4().await {
        assert_eq!((out.len(), out[0].id()), (2, out[1].id()));
        assert!(successor.log().contains("a killed worker can repeat messages"));
        gate.cli("doctor").await.expect(0).says("a killed worker can repeat messages");
        return;
    }
    assert_eq!(out.len(), 1);
    assert_has(&gate.json("outbox").await[0]["settled_by_receipt"][0], json!({"messages": 1}));
    gate.cli("outbox resend --dry-run").await.expect(0).says("Would resend 1 message");
    gate.cli("outbox resend --lane commands").await.expect(0).says("0 messages");
    assert!(gate.output().await.is_empty());
    gate.cli("outbox resend").await.expect(0).says("1 message");
    assert_eq!(Vec::from_iter(gate.output().await.iter().map(Message::id)), [out[0].id()]);
    assert_eq!(gate.json("outbox").await[0]["settled_by_receipt"], json!([]));
}

#[tokio::test]
async fn a_successor_that_has_read_the_receipts_keeps_others_out() {
    let gate = Rig::idle(&[]).await;
    killed_before_the_confirm(&gate, numbered("r", [1]).remove(0)).await;
    let broker = Proxy::to(&gate.env[BROKER]).await;
    broker.arm(Trap { after: &[b"send flows", b"x-max-length"], arrives: true });
    let slow = gate.spawn(&[(BROKER, &broker.url)]);
    broker.sprung().await;
    // A rival that took the lane would have done so before it named a receipt queue this often.
    let rivals_broker = Proxy::to(&gate.env[BROKER]).await;
    rivals_broker.arm(Trap { after: &[b"receipts.flows" as &[u8]; 8], arrives: false });
    gate.workers.lock().unwrap().push(gate.spawn(&[(BROKER, &rivals_broker.url)]));
    rivals_broker.sprung().await;
    slow.kill();
    broker.cut();
    rivals_broker.cut();
    let out = gate.output().await;
    assert_eq!(gate.less_repeats_of_an_old_broker(out).await.len(), 1);
}

#[tokio::test]
async fn a_message_with_an_expiration_leaves_a_receipt_that_outlasts_it() {
    let gate = Rig::idle(&[]).await;
    gate.send(numbered("r", [1]).remove(0).expiring_in(5000)).await;
    // The bare receipt goes to `NS.notes`, as the sender's witness did before it.
    let trap = Trap { after: &[b"send flows", b"\"seq\":1}", b"x-flowgate-batch"], arrives: true };
    kill_worker_at(&gate, BROKER, trap).await;
    assert!(gate.next_within(PATIENCE).await.is_some());
    pause(5500).await;
    gate.add_worker().await;
    assert!(gate.output().await.is_empty());
    // Without a receipt, it counts as having expired unsent.
    assert_eq!(gate.count("dead_letters").await, i64::from(gate.amqp.is_older_than_4().await));
}

#[tokio::test]
async fn a_receipt_from_before_a_restart_of_the_broker_proves_nothing() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let gate = Rig::idle(&[("AMQP_URL", &servers.url("AMQP"))]).await;
    killed_before_the_confirm(&gate, numbered("r", [1]).remove(0)).await;
    // A crash can keep the receipt and lose the message. A restart and a purge do that every time.
    gate.amqp.purge(&gate.name("sink")).await;
    let receipts = gate.texts("SELECT receipts FROM lanes WHERE name = 'flows'").await.remove(0);
    servers.rabbitmqctl(&["eval", "rabbit:stop(), rabbit:start()."]).await;
    assert_eq!(gate.amqp.depth(&receipts).await, 1);
    gate.add_worker().await;
    assert_eq!(field(&gate.output().await, "seq"), [1]);
}

#[tokio::test]
async fn a_confirm_that_is_kept_waiting_voids_the_receipts() {
    let gate = Rig::idle(&[]).await;
    gate.send_all(numbered("r", [1])).await;
    let broker = Proxy::to(&gate.env[BROKER]).await;
    broker.arm(AFTER_ONE_RECORD);
    let victim = gate.spawn(&[(BROKER, &broker.url)]);
    until("the trouble to be on record", async || {
        gate.count("lanes, outbox WHERE name = lane AND trouble IS NOT NULL").await == 1
    })
    .await;
    // Whatever keeps a message unsent, that is loud.
    until("doctor to fail", async || gate.cli("doctor").await.out.contains("slow to confirm"))
        .await;
    victim.kill();
    gate.add_worker().await;
    assert_eq!(field(&gate.output().await, "seq"), [1, 1]);
}

#[tokio::test]
async fn a_consumer_may_publish_to_the_exchange_that_its_delivery_names() {
    let gate = Rig::start().await;
    let old = gate.pass(numbered("r", [7])).await.remove(0);
    gate.stop_workers().await;
    gate.send_all(numbered("r", [1])).await;
    kill_worker_at(&gate, BROKER, Trap { arrives: false, after: &[b"send flows", b"flow.record"] })
        .await;
    gate.amqp.publish(&gate.name("send.flows"), &[old]).await;
    gate.add_worker().await;
    assert_eq!(field(&gate.output().await, "seq"), [7, 1]);
}

#[tokio::test]
async fn killed_owners_leave_no_queues_behind() {
    let gate = Rig::idle(&[]).await;
    for _ in 0..4 {
        let victim = gate.spawn(&[]);
        gate.pass([]).await;
        victim.kill();
    }
    gate.add_worker().await;
    until("one receipt queue for each lane", async || {
        gate.queues_named("receipts").await.len() == 2
    })
    .await;
    gate.stop_workers().await;
    assert_eq!(gate.queues_named("receipts").await, [""; 0]);
    assert!(gate.queues_named("witness").await.iter().all(|name| !name.ends_with("sender")));
}
