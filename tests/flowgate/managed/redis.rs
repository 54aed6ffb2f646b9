//! Sentinel, Cluster and Valkey.

use std::path::Path;
use std::process::Command;

use super::{Daemon, does_the_main_job};
use crate::rig::*;

struct Node {
    url: String,
    port: String,
    daemon: Option<Daemon>,
}

async fn node(name: &str, dir: &Path, lines: &str, flags: &[&str]) -> Node {
    let port = free_port();
    let file = dir.join(format!("{port}.conf"));
    std::fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{lines}\n")).unwrap();
    let daemon =
        Daemon::start(Command::new(program(name, name)).arg(file).args(flags), dir, port).await;
    Node { url: format!("redis://127.0.0.1:{port}"), port: port.to_string(), daemon: Some(daemon) }
}

/// Also sweeps 40 keys of the application's own.
async fn works_and_sweeps(url: &str, set: impl Fn(&str)) -> Rig {
    let gate = Rig::with(&[
        ("REDIS_URL", url),
        ("CLEANUP__CONNECTIONS", "[{name = \"default\"}]"),
        ("CLEANUP__PATTERNS", crate::sweeps::PATTERNS),
    ])
    .await;
    (1..40).for_each(|n| set(&format!("flow:f:run:r:{n}")));
    set("flow:f:start_time");
    assert_eq!(does_the_main_job(&gate, "r").await["redis_keys_deleted"], 340);
    gate
}

#[tokio::test]
async fn valkey_serves_in_place_of_redis() {
    let dir = tempfile::tempdir().unwrap();
    let valkey = node("valkey-server", dir.path(), "", &[]).await;
    works_and_sweeps(&valkey.url, |key| redis(&valkey.url, &["SET", key, "1"])).await;
}

#[tokio::test]
async fn a_cluster_is_filtered_and_swept_on_every_node() {
    let (dir, mut nodes) = (tempfile::tempdir().unwrap(), Vec::<Node>::new());
    let buses = [(); 3].map(|()| free_port().to_string());
    for (n, slots) in [["0", "5000"], ["5001", "10000"], ["10001", "16383"]].into_iter().enumerate()
    {
        let lines = format!(
            "cluster-enabled yes\ncluster-config-file nodes-{n}.conf\ncluster-port {}",
            buses[n]
        );
        nodes.push(node("redis-server", dir.path(), &lines, &[]).await);
        redis::<()>(&nodes[n].url, &["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]);
        redis::<()>(&nodes[n].url, &["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port, &buses[0]]);
    }
    until("the cluster", async || {
        nodes.iter().all(|node| {
            redis::<String>(&node.url, &["CLUSTER", "INFO"]).contains("cluster_state:ok")
        })
    })
    .await;
    let url = Vec::from_iter(nodes.iter().map(|node| node.url.replace("redis:", "redis+cluster:")))
        .join(",");
    works_and_sweeps(&url, |key| {
        assert!(nodes.iter().any(|node| try_redis::<()>(&node.url, &["SET", key, "1"]).is_ok()))
    })
    .await;
}

#[tokio::test]
async fn work_goes_on_through_a_sentinel_failover() {
    let dir = tempfile::tempdir().unwrap();
    let mut primary = node("redis-server", dir.path(), "repl-diskless-sync-delay 0", &[]).await;
    let replica =
        node("redis-server", dir.path(), &format!("replicaof 127.0.0.1 {}", primary.port), &[])
            .await;
    until("the replica", async || {
        redis::<String>(&primary.url, &["INFO", "replication"]).contains("state=online")
    })
    .await;
    let lines = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000",
        primary.port
    );
    let sentinel = node("redis-server", dir.path(), &lines, &["--sentinel"]).await;
    let url = format!("redis+sentinel://127.0.0.1:{}/main/2", sentinel.port);
    let gate =
        works_and_sweeps(&url, |key| redis(&format!("{}/2", primary.url), &["SET", key, "1"]))
            .await;
    let failover = async {
        primary.daemon.take();
        gate.worker().logged("working without Redis").await;
        gate.worker().logged("Redis is back").await;
        assert!(redis::<String>(&replica.url, &["INFO", "replication"]).contains("role:master"));
    };
    gate.assert_exact(&gate.under_load(Load::default(), failover).await).await;
}
