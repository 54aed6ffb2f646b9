//! Three broker nodes, by their own addresses and behind a load balancer.

use super::broker::{crash, drain, revive};
use super::work_goes_on;
use super::workers::kill_at_random;
use crate::rig::proxy::Proxy;
use crate::rig::*;

/// They join by peer discovery. On 4.2.5, `reset` and `join_cluster` leave a node's metadata store
/// writing to deleted files, and after a kill that node starts as a new one, without its queues.
async fn three_nodes() -> [Servers; 3] {
    let nodes = [Servers::new(), Servers::new(), Servers::new()];
    nodes[0].start(&["rabbitmq"]).await;
    let name = |node: &Servers| format!("{}@localhost", node.dir().file_name().unwrap().display());
    for node in &nodes[1..] {
        std::fs::copy(nodes[0].dir().join(".erlang.cookie"), node.dir().join(".erlang.cookie"))
            .unwrap();
        std::os::unix::fs::symlink(nodes[0].dir().join("epmd.port"), node.dir().join("epmd.port"))
            .unwrap();
        let (first, own) = (name(&nodes[0]), name(node));
        let discovery = format!(
            "cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = {first}
cluster_formation.classic_config.nodes.2 = {own}"
        );
        node.configure("rabbitmq", &discovery);
        node.start(&["rabbitmq"]).await;
    }
    nodes[0].rabbitmqctl(&["await_online_nodes", "3"]).await;
    nodes
}

/// The producer and the consumer have every address, and the workers have `workers_url`.
async fn rig(nodes: &[Servers; 3], workers_url: &str) -> Rig {
    let mut gate = Rig::bare(&[("AMQP_URL", &addresses(nodes))]);
    gate.env.insert("AMQP_URL".to_owned(), workers_url.to_owned());
    gate.add_worker().await;
    gate.bind_sink().await;
    gate.add_worker().await;
    gate
}

fn addresses(nodes: &[Servers; 3]) -> String {
    nodes.each_ref().map(|node| node.url("AMQP")).join(",")
}

/// Each node is killed and drained in turn, once alone and otherwise with the workers. The last
/// one stays down.
async fn nothing_is_lost_on(nodes: &[Servers; 3], workers_url: &str) {
    let gate = rig(nodes, workers_url).await;
    let faults = async {
        for (node, with_workers) in nodes.iter().zip([true, false, true]) {
            drain(&gate, node, with_workers).await;
            work_goes_on(&gate).await;
            revive(node).await;
        }
        for (turn, with_workers) in [true, false, true].into_iter().enumerate() {
            crash(&gate, &nodes[turn], with_workers).await;
            work_goes_on(&gate).await;
            if turn < 2 {
                nodes[turn].start(&["rabbitmq"]).await;
            }
        }
        gate.stop_workers().await;
        kill_at_random(&gate, 5, 5).await;
    };
    gate.assert_nothing_lost(&gate.under_load(Load::at(1500), faults).await).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn worker_kills_repeat_nothing_and_node_faults_lose_nothing() {
    let nodes = three_nodes().await;
    let gate = rig(&nodes, &addresses(&nodes)).await;
    gate.stop_workers().await;
    gate.assert_exact(&gate.under_load(Load::at(1500), kill_at_random(&gate, 30, 30)).await).await;
    drop(gate);
    nothing_is_lost_on(&nodes, &addresses(&nodes)).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn node_faults_lose_nothing_behind_a_load_balancer() {
    let nodes = three_nodes().await;
    let balancer = Proxy::to(&addresses(&nodes)).await;
    nothing_is_lost_on(&nodes, &balancer.url).await;
}
