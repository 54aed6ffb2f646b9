//! A single broker node killed, drained or out of memory.

use super::{two_workers, work_goes_on};
use crate::rig::*;

/// RabbitMQ takes a moment to get a new queue's registration onto disk.
const QUEUES_ON_DISK: u64 = 2500;

#[tokio::test]
async fn workers_outlive_a_crash_in_the_middle_of_a_publish() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let gate = two_workers(&[("AMQP_URL", &servers.url("AMQP"))]).await;
    let crash = async {
        pause(QUEUES_ON_DISK).await;
        servers.signal("rabbitmq", "KILL").await;
        gate.worker().unready("RabbitMQ").await;
        let leaving = gate.workers.lock().unwrap().pop().unwrap();
        leaving.terminate().await;
        servers.start(&["rabbitmq"]).await;
        gate.worker().ready().await;
    };
    gate.assert_nothing_lost(&gate.under_load(Load::default(), crash).await).await;
    assert_eq!(gate.count("audit WHERE kind = 'queue'").await, 0);
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn nothing_is_lost_when_the_node_is_killed_or_drained_alone_or_with_the_workers() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let gate = two_workers(&[("AMQP_URL", &servers.url("AMQP"))]).await;
    let faults = async {
        pause(QUEUES_ON_DISK).await;
        for with_workers in [false, true, true] {
            crash(&gate, &servers, with_workers).await;
            servers.start(&["rabbitmq"]).await;
            work_goes_on(&gate).await;
        }
        for with_workers in [false, true] {
            drain(&gate, &servers, with_workers).await;
            revive(&servers).await;
            work_goes_on(&gate).await;
        }
    };
    gate.assert_nothing_lost(&gate.under_load(Load::default(), faults).await).await;
}

/// The node is stopped first, so that the workers die before they can notice anything.
pub async fn crash(gate: &Rig, node: &Servers, with_workers: bool) {
    node.signal("rabbitmq", "STOP").await;
    if with_workers {
        gate.replace_workers_by_kill();
    }
    node.signal("rabbitmq", "KILL").await;
}

/// The workers die as the node stops taking connections, which is a drain's first step.
pub async fn drain(gate: &Rig, node: &Servers, with_workers: bool) {
    let port = url::Url::parse(&node.url("AMQP")).unwrap().port().unwrap();
    let kill = async {
        until("the drain", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_err())
            .await;
        if with_workers {
            gate.replace_workers_by_kill();
        }
    };
    tokio::join!(node.rabbitmqctl(&["eval", "rabbit_maintenance:drain()."]), kill);
}

pub async fn revive(node: &Servers) {
    node.rabbitmqctl(&["eval", "rabbit_maintenance:revive()."]).await;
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
        until("doctor to fail", async || gate.cli("doctor").await.out.contains("alarm")).await;
        gate.workers.lock().unwrap().remove(blocked);
        workers[blocked].terminate().await;
        servers.rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), alarm).await).await;
}
