//! The broker killed, restarted node by node, or out of memory.

use super::{two_workers, work_goes_on};
use crate::rig::checker::{Findings, Load, Published};
use crate::rig::*;

/// The broker repeats the moves that were in flight: at most its dead-letter prefetch, for each
/// holding queue. They keep their ids.
async fn assert_nothing_lost(gate: &Rig, published: &Published, restarts: usize) {
    let findings = gate.check(published, PATIENCE).await;
    println!("{} messages, {restarts} restarts: {findings:?}", published.messages);
    let Findings { repeated, repeated_events, .. } = findings;
    assert_eq!(findings, Findings { repeated, repeated_events, ..Findings::default() });
    assert!(repeated + repeated_events <= restarts * 2 * 1000);
}

#[tokio::test]
async fn workers_outlive_a_crash_in_the_middle_of_a_publish() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let gate = two_workers(&[("AMQP_URL", &servers.url("AMQP"))]).await;
    let crash = async {
        // RabbitMQ takes a moment to get a new queue's registration onto disk.
        pause(2500).await;
        servers.signal("rabbitmq", "KILL").await;
        gate.worker().unready("RabbitMQ").await;
        let leaving = gate.workers.lock().unwrap().pop().unwrap();
        leaving.terminate().await;
        servers.start(&["rabbitmq"]).await;
        gate.worker().ready().await;
    };
    assert_nothing_lost(&gate, &gate.under_load(Load::default(), crash).await, 1).await;
    assert_eq!(gate.count("audit WHERE kind = 'queue'").await, 0);
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn workers_outlive_a_rolling_restart_of_three_nodes() {
    let nodes = [Servers::new(), Servers::new(), Servers::new()];
    nodes[0].start(&["rabbitmq"]).await;
    let first = format!("{}@localhost", nodes[0].dir().file_name().unwrap().display());
    for node in &nodes[1..] {
        std::fs::copy(nodes[0].dir().join(".erlang.cookie"), node.dir().join(".erlang.cookie"))
            .unwrap();
        std::os::unix::fs::symlink(nodes[0].dir().join("epmd.port"), node.dir().join("epmd.port"))
            .unwrap();
        node.start(&["rabbitmq"]).await;
        for words in [&["stop_app"][..], &["reset"], &["join_cluster", &first], &["start_app"]] {
            node.rabbitmqctl(words).await;
        }
    }
    let gate =
        two_workers(&[("AMQP_URL", &nodes.each_ref().map(|node| node.url("AMQP")).join(","))])
            .await;
    let restarts = async {
        for (node, signal) in nodes.iter().zip(["TERM", "KILL", "TERM"]) {
            node.signal("rabbitmq", signal).await;
            pause(5000).await;
            node.signal("rabbitmq", "KILL").await;
            node.start(&["rabbitmq"]).await;
            work_goes_on(&gate).await;
        }
    };
    assert_nothing_lost(
        &gate,
        &gate.under_load(Load { per_second: 1000, ..Load::default() }, restarts).await,
        3,
    )
    .await;
}

#[tokio::test]
async fn a_memory_alarm_pauses_workers_and_sigterm_still_ends_one() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let gate = two_workers(&[("AMQP_URL", &servers.url("AMQP"))]).await;
    let alarm = async {
        servers.rabbitmqctl(&["set_vm_memory_high_watermark", "0.000001"]).await;
        // An alarm reaches only a worker that has something to publish, and one of them does.
        let is_blocked = async |worker: &Worker| worker.get("/readyz").await.1.contains("alarm");
        let workers = gate.workers.lock().unwrap().clone();
        until("a worker to be blocked", async || {
            is_blocked(&workers[0]).await || is_blocked(&workers[1]).await
        })
        .await;
        let blocked = usize::from(is_blocked(&workers[1]).await);
        gate.workers.lock().unwrap().remove(blocked);
        workers[blocked].terminate().await;
        servers.rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), alarm).await).await;
}
