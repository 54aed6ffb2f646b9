//! Queues that are full, deleted or never bound, the consumer's or our own.

use serde_json::json;

use super::two_workers;
use crate::rig::checker::Load;
use crate::rig::*;

#[tokio::test]
async fn what_comes_while_the_consumers_queue_is_gone_is_replayed_exactly() {
    let gate = two_workers(&[]).await;
    gate.delete_sink().await;
    let published = gate.preload(Load::default(), 3000).await;
    // The records, the commands and the events.
    gate.letters(2400 + 30 + 3).await;
    gate.bind_sink().await;
    gate.json("dlq replay --reason unroutable").await;
    // A replay is a second forward in the trail.
    gate.sql("DELETE FROM audit WHERE reason = 'replayed'").await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_full_consumer_queue_leaves_the_backlog_in_the_input() {
    let servers = Servers::new();
    // The broker's own pause before it tries a refusing queue again is three minutes.
    let advanced = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 3000}, {dead_letter_worker_consumer_prefetch, 1000}]}].";
    servers.advanced_config(advanced);
    servers.start(&["rabbitmq"]).await;
    let gate = two_workers(&[("AMQP_URL", &servers.url("AMQP"))]).await;
    let (full, limit) =
        (gate.name("other"), table(json!({"x-max-length": 10, "x-overflow": "reject-publish"})));
    gate.amqp.queue(&full, limit, &gate.name("out"), "flow.record").await;
    let published = gate.preload(Load::default(), 100_000).await;
    gate.worker().unready("is full").await;
    assert!(gate.amqp.depth(&gate.name("flows")).await > 10_000);
    assert!(gate.worker().peak_mib() < 128);
    let leaving = gate.workers.lock().unwrap().pop().unwrap();
    leaving.terminate().await;
    // The broker waits for a queue that refused a message even once it is deleted, until one takes its place.
    gate.amqp.delete(&full).await;
    gate.amqp.queue(&full, table(json!({})), &gate.name("out"), "flow.record").await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn a_deleted_queue_of_ours_is_declared_again_and_reported() {
    let gate = Rig::start().await;
    for (n, queue) in ["flows", "commands", "cleanup", "dead", "hold.flows", "hold.commands"]
        .into_iter()
        .enumerate()
    {
        let name = gate.name(queue);
        gate.amqp.delete(&name).await;
        until(queue, async || {
            gate.count(&format!("audit WHERE outcome = 'lost' AND subject = '{name}'")).await > 0
        })
        .await;
        gate.worker().ready().await;
        assert_eq!(gate.pass(numbered(queue, [n as u32])).await.len(), 1);
        assert!(gate.worker().log().contains(&format!(
            r#""task":"{queue}","error":"RabbitMQ: the subscription was cancelled""#
        )));
    }
    gate.cli("doctor").await.says("hold.flows was found deleted");
    assert_has(
        &gate
            .worker()
            .logged("a queue was deleted, and any messages in it are lost; declaring it again")
            .await,
        json!({"level": "ERROR"}),
    );
}

#[tokio::test]
async fn a_deleted_holding_exchange_loses_nothing() {
    let gate = two_workers(&[]).await;
    let delete = async {
        // The broker closes the channel of whoever publishes to it next.
        gate.amqp
            .channel()
            .await
            .exchange_delete(gate.name("hold.flows").into(), Default::default())
            .await
            .unwrap();
    };
    gate.assert_exact(&gate.under_load(Load::default(), delete).await).await;
}
