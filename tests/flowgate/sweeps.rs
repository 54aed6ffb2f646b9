//! Sweeps of an application's own Redis keys.

use serde_json::json;

use crate::rig::*;

pub const PATTERNS: &str = r#"["flow:{flow_id}:start_time", "flow:{flow_id}:run:{run_id}:*", "subflow_state:*:{flow_id}", "subflow_item:*:{flow_id}:*"]"#;

async fn sweeping(connections: &str) -> (Rig, String, Servers) {
    let servers = Servers::with(&["redis"]).await;
    let url = servers.url("REDIS");
    (
        Rig::with(&[
            ("REDIS_URL", &url),
            ("CLEANUP__CONNECTIONS", connections),
            ("CLEANUP__PATTERNS", PATTERNS),
        ])
        .await,
        url,
        servers,
    )
}

fn set(url: &str, keys: &[&str]) {
    keys.iter().for_each(|key| redis(url, &["SET", key, "1"]));
}

fn left(url: &str) -> Vec<String> {
    let mut keys: Vec<String> = redis(url, &["KEYS", "*flow[:_]*"]);
    keys.sort();
    keys
}

fn calls(url: &str, command: &str) -> u32 {
    let stats: String = redis(url, &["INFO", "commandstats"]);
    stats
        .split_once(&format!("cmdstat_{command}:calls="))
        .map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
}

#[tokio::test]
async fn each_connection_is_scanned_once_with_its_prefix_applied_once() {
    let (gate, default, _servers) =
        sweeping(r#"[{name = "default"}, {name = "cache", database = 1, prefix = "app[1]:"}]"#)
            .await;
    let cache = format!("{default}/1");
    set(
        &default,
        &[
            "flow:f:start_time",
            "flow:f:run:r:a",
            "flow:f:run:r:b:c",
            "subflow_state:x:f",
            "flow:ff:start_time",
            "subflow_item:x:g:f:1",
        ],
    );
    set(
        &cache,
        &[
            "app[1]:subflow_item:x:f:1",
            "app[1]:app[1]:flow:f:start_time",
            "app1:flow:f:run:r:a",
            "flow:f:start_time",
        ],
    );
    gate.pass([expect("r", json!({"records": 0}))]).await;
    let figures =
        json!({"redis_keys_deleted": 5, "patterns_scanned": 8, "patterns_empty": 4, "errors": []});
    assert_has(&gate.json("cleanup f --dry-run").await[0], figures.clone());
    redis::<()>(&default, &["CONFIG", "RESETSTAT"]);
    gate.send(finished(json!(null))).await;
    assert_eq!(gate.event("flow.cleaned").await["redis_keys_deleted"], 5);
    assert_eq!((calls(&default, "scan"), calls(&default, "keys")), (2, 0));
    assert_has(&gate.json("stats").await[0]["cleanups"][0], figures);
    assert_eq!(left(&default), ["flow:ff:start_time", "subflow_item:x:g:f:1"]);
    assert_eq!(
        left(&cache),
        ["app1:flow:f:run:r:a", "app[1]:app[1]:flow:f:start_time", "flow:f:start_time"]
    );
}

#[tokio::test]
async fn a_run_takes_the_flows_keys_only_if_it_is_the_last() {
    let (gate, url, _servers) = sweeping(r#"[{name = "default"}]"#).await;
    set(&url, &["flow:f:start_time", "flow:f:run:*:a", "flow:f:run:b:a"]);
    gate.pass([expect("*", json!({"records": 0})), expect("b", json!({"records": 1}))]).await;
    gate.json("cleanup f --run *").await;
    assert_eq!(left(&url), ["flow:f:run:b:a", "flow:f:start_time"]);
    gate.json("cleanup *").await;
    assert_eq!(left(&url).len(), 2);
    gate.json("cleanup f --run b").await;
    assert!(left(&url).is_empty());
}

#[tokio::test]
async fn keys_is_used_only_where_scan_is_refused() {
    let (gate, url, _servers) = sweeping(r#"[{name = "default"}]"#).await;
    set(&url, &["subflow_state:x:f"]);
    redis::<()>(&url, &["ACL", "SETUSER", "default", "-scan"]);
    assert_has(&gate.json("cleanup f").await[0], json!({"redis_keys_deleted": 1, "errors": []}));
    assert_eq!(calls(&url, "keys"), 1);
}

#[tokio::test]
async fn a_connection_that_fails_is_reported_and_the_rest_are_swept() {
    let (gate, url, _servers) =
        sweeping(r#"[{name = "broken", database = 99}, {name = "default"}]"#).await;
    set(&url, &["flow:f:start_time"]);
    gate.cli("cleanup f").await.expect(4).says("connection broken").says("Deleted 1 Redis key ");
}

#[tokio::test]
async fn without_patterns_nothing_is_scanned() {
    let servers = Servers::with(&["redis"]).await;
    let gate = Rig::with(&[("REDIS_URL", &servers.url("REDIS"))]).await;
    gate.pass(numbered("r", 1..=5)).await;
    assert_eq!(gate.json("cleanup f").await[0]["redis_keys_deleted"], 5);
    assert_eq!(["scan", "keys"].map(|command| calls(&servers.url("REDIS"), command)), [0, 0]);
}

#[tokio::test]
async fn a_flow_whose_id_goes_on_after_the_separator_keeps_its_keys() {
    let (mut gate, url, _servers) = sweeping(r#"[{name = "default"}]"#).await;
    set(&url, &["subflow_item:x:f:1", "subflow_item:x:f:eu:1"]);
    gate.pass([page("r", 1).and(json!({"flow_id": "f:eu"}))]).await;
    gate.json("cleanup f").await;
    assert_eq!(left(&url), ["subflow_item:x:f:eu:1"]);
    gate.env.retain(|key, _| !key.starts_with("CLEANUP"));
    gate.cli("cleanup f:eu").await.expect(2).says("the workers sweep");
}

#[tokio::test]
async fn a_flow_that_is_cleaned_beside_a_run_of_its_open_namesake_spares_its_keys() {
    let patterns = r#"["flow:{flow_id}:*", "flow:{flow_id}:run:{run_id}"]"#;
    let servers = Servers::with(&["redis"]).await;
    let url = servers.url("REDIS");
    let settings = [
        ("REDIS_URL", &*url),
        ("CLEANUP__CONNECTIONS", "[{name = 'default'}]"),
        ("CLEANUP__PATTERNS", patterns),
    ];
    let gate = Rig::with(&settings).await;
    let of = |flow: &str, message: Message| message.and(json!({"flow_id": flow}));
    let runs = [("sync", "done"), ("sync:eu", "done"), ("sync:eu", "open")];
    gate.pass(runs.map(|(flow, run)| of(flow, expect(run, json!({"records": 0}))))).await;
    set(
        &url,
        &[
            "flow:sync:cursor",
            "flow:sync:eu:cursor",
            "flow:sync:eu:run:done",
            "flow:sync:eu:run:open",
        ],
    );
    // So that both requests are taken in one batch.
    gate.stop_workers().await;
    gate.send_all(["sync", "sync:eu"].map(|flow| of(flow, finished("done")))).await;
    gate.add_worker().await;
    gate.event("flow.cleaned").await;
    gate.event("flow.cleaned").await;
    assert_eq!(left(&url), ["flow:sync:eu:cursor", "flow:sync:eu:run:open"]);
}
