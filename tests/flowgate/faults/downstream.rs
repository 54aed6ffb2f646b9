//! Queues and exchanges that are full, deleted or never bound, the consumer's or our own.

use lapin::options::QueueDeclareOptions;
use serde_json::json;

use super::two_workers;
use super::workers::kill_at_random;
use crate::rig::checker::Findings;
use crate::rig::*;

#[tokio::test]
async fn what_comes_while_the_consumers_queue_is_gone_is_replayed_exactly() {
    let gate = two_workers(&[]).await;
    gate.delete_sink().await;
    let published = gate.preload(Load::default(), 3000).await;
    // The records, the commands and the completions. The skips are let go.
    until("the last skip", async || gate.count("audit WHERE reason = 'window'").await == 30).await;
    gate.letters(2400 + 30 + 3).await;
    until("the outbox to empty", async || gate.count("outbox").await == 0).await;
    gate.bind_sink().await;
    gate.json("dlq replay --reason unroutable").await;
    gate.assert_findings(&published, |_| Findings { miscounted: 30, ..Findings::default() }).await;
}

#[tokio::test]
async fn temporary_queues_that_come_and_go_stop_nothing() {
    let gate = two_workers(&[]).await;
    let churn = async {
        for _ in 0..60 {
            let channel = gate.amqp.channel().await;
            let queue = channel.queue_declare(
                "".into(),
                QueueDeclareOptions::exclusive(),
                Default::default(),
            );
            let (queue, output) = (queue.await.unwrap().name().clone(), gate.name("out").into());
            channel
                .queue_bind(queue, output, "#".into(), Default::default(), Default::default())
                .await
                .unwrap();
            pause(fastrand::u64(..80)).await;
        }
    };
    gate.assert_nothing_lost(&gate.under_load(Load::default(), churn).await).await;
}

/// The consumer's queue holds 500 messages, and is read only once the kills are over.
async fn a_full_queue_loses_nothing_through(kills: u32) {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.bind_limited("sink", "#", 500).await;
    let faults = async {
        until("both lanes to be refused", async || {
            gate.count("(SELECT DISTINCT lane FROM parked) AS l").await == 2
        })
        .await;
        gate.stop_workers().await;
        kill_at_random(&gate, kills, 7).await;
    };
    gate.assert_nothing_lost(&gate.under_load(Load::at(400), faults).await).await;
}

#[tokio::test]
async fn a_queue_that_is_full_throughout_some_kills_loses_nothing() {
    a_full_queue_loses_nothing_through(8).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_queue_that_is_full_throughout_sixty_kills_loses_nothing() {
    a_full_queue_loses_nothing_through(60).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn past_the_bound_on_parked_messages_the_backlog_stays_in_the_input() {
    let gate = two_workers(&[]).await;
    gate.bind_limited("other", "flow.record", 10).await;
    let published = gate.preload(Load::default(), 160_000).await;
    until("the bound", async || gate.cli("doctor").await.out.contains("admits nothing")).await;
    until("the input to be handed back", async || {
        gate.amqp.depth(&gate.name("flows")).await > 20_000
    })
    .await;
    assert!(gate.count("parked").await < 105_000);
    for worker in gate.workers.lock().unwrap().clone() {
        assert!(worker.peak_mib() < 128);
    }
    assert_eq!(gate.worker().get("/readyz").await.0, 200);
    let leaving = gate.workers.lock().unwrap().remove(0);
    leaving.terminate().await;
    gate.amqp.delete(&gate.name("other")).await;
    gate.assert_nothing_lost(&published).await;
}

#[tokio::test]
async fn a_deleted_queue_of_ours_is_declared_again_and_reported() {
    let gate = Rig::start().await;
    for (n, queue) in ["flows", "commands", "cleanup", "dead"].into_iter().enumerate() {
        let name = gate.name(queue);
        gate.output().await;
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
    gate.cli("doctor").await.says("flows was found deleted");
    assert_has(
        &gate
            .worker()
            .logged("a queue was deleted, and any messages in it are lost; declaring it again")
            .await,
        json!({"level": "ERROR"}),
    );
}

#[tokio::test]
async fn a_deleted_sending_exchange_or_receipt_queue_loses_nothing() {
    let gate = two_workers(&[]).await;
    let delete = async {
        gate.amqp.delete_exchange(&gate.name("send.flows")).await;
        super::work_goes_on(&gate).await;
        gate.amqp
            .delete(&gate.texts("SELECT receipts FROM lanes WHERE name = 'flows'").await[0])
            .await;
    };
    gate.assert_nothing_lost(&gate.under_load(Load::default(), delete).await).await;
}

#[tokio::test]
async fn what_is_sent_while_the_output_exchange_is_deleted_is_kept() {
    let gate = Rig::start().await;
    gate.output().await;
    gate.amqp.delete_exchange(&gate.name("out")).await;
    gate.send_all(numbered("r", 1..=3)).await;
    assert!(gate.letters(3).await.iter().all(|letter| letter["reason"] == "unroutable"));
    until("the exchange to be back", async || gate.amqp.has_exchange(&gate.name("out")).await)
        .await;
    gate.bind_sink().await;
    gate.json("dlq replay --all").await;
    assert_eq!(field(&gate.output().await, "seq"), [1, 2, 3]);
}
