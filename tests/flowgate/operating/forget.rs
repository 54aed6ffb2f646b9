//! `forget` and `destroy`.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn a_forgotten_id_passes_once_more_and_its_open_run_counts_it_once() {
    let gate = Rig::start().await;
    let records = || {
        [
            record("r", "by-id", json!({})),
            record("r", "by-seq", json!({"seq": 1})),
            record("r", "by-seq", json!({"seq": 1, "changed": true})).under_key("flow.record.eu"),
            record("r", "other", json!({"seq": 2})),
        ]
    };
    let first = gate.pass(records().into_iter().chain([expect("r", json!({"records": 4}))])).await;
    gate.cli("forget --flow f --id by-id --dry-run").await.expect(0).says("Would forget");
    gate.cli_with("forget --flow f --id by-id", "n\n").await.expect(1).says("nothing was changed");
    assert!(gate.pass(records()).await.is_empty());

    gate.cli_with("forget --flow f --id by-id", "y\n").await.expect(0);
    assert_has(
        &gate.json("forget --flow f --id by-seq --yes").await[0],
        json!({"ids": 1, "slots": 2}),
    );
    let again = gate.pass([records(), records()].concat()).await;
    assert_eq!(field(&again, "record_id"), ["by-id", "by-seq", "by-seq"]);
    assert!(again.iter().all(|copy| first.iter().all(|earlier| earlier.id() != copy.id())));
    gate.json("forget --flow f --id by-seq --yes").await;
    assert_eq!(gate.pass([records(), records()].concat()).await.len(), 2);

    assert_has(
        &gate.json("runs show f r").await[0],
        json!({"state": "open", "records": {"seen": 3}}),
    );
    assert_eq!(keys(&gate.pass(numbered("r", [3])).await), ["flow.record", "flow.completed"]);
    gate.cli("forget --flow f --id mistyped --yes").await.expect(3).says("nothing is remembered");
    assert_eq!(gate.audited("kind = 'memory'").await, ["forgotten operator"; 3]);
}

#[tokio::test]
async fn a_forgotten_flow_passes_whole_in_chunks_and_its_jobs_still_count_once() {
    let gate = Rig::with(&[
        ("CLEANUP__BATCH_SIZE", "7"),
        ("FLOWS__ID", r#"["/a", "/b"]"#),
        ("FLOWS__VERSION", "/v"),
    ])
    .await;
    let keyed = |run: &str, n: u32, version: u32| {
        record(run, "", json!({"a": "x,y", "b": n, "v": version}))
    };
    let all = |run| Vec::from_iter((0..20).map(|n| keyed(run, n, 5)));
    let jobs = || [job("r", "j", "failed"), job("r", "j", "ok")];
    gate.pass([all("r"), numbered("s", 1..=10), jobs().into()].concat()).await;
    assert!(gate.pass([keyed("next", 3, 4)]).await.is_empty());
    gate.json("forget --flow f --id x,y,3 --yes").await;
    assert_eq!(gate.pass([keyed("next", 3, 4)]).await.len(), 1, "its version is forgotten too");

    let body = json!({"flow": "f"});
    let answer =
        http().post(gate.worker().url("/api/forget").await).json(&body).send().await.unwrap();
    assert_eq!(answer.json::<serde_json::Value>().await.unwrap()["ids"], 20);
    let twice = [
        all("r"),
        numbered("s", 1..=10),
        jobs().into(),
        all("r"),
        numbered("s", 1..=10),
        all("later"),
    ];
    assert_eq!(gate.pass(twice.concat()).await.len(), 30);
    assert_has(
        &gate.json("runs show f r").await[0],
        json!({"records": {"seen": 20}, "jobs": {"ok": 1, "failed": 0}}),
    );
}

#[tokio::test]
async fn a_plain_lane_forgets_one_id_or_all() {
    let gate = Rig::with(&[("LANES__ORDERS__KIND", "plain")]).await;
    gate.bind_sink_to("orders").await;
    let twice = || ["a", "b", "a", "b"].map(|id| identified("order", id, id));
    assert_eq!(gate.pass_through("orders", twice()).await.len(), 2);
    gate.json("forget --lane orders --id a --yes").await;
    assert_eq!(gate.pass_through("orders", twice()).await.len(), 1);
    gate.json("forget --lane orders --yes").await;
    assert_eq!(gate.pass_through("orders", twice()).await.len(), 2);
    gate.cli("forget --lane flows --yes").await.expect(2).says("not a plain lane");
    for row in gate.json("audit --lane orders --outcome duplicate").await {
        assert_eq!(row["duplicate_of"]["subject"], row["subject"]);
    }
}

#[tokio::test]
async fn destroy_refuses_while_workers_run_and_then_leaves_nothing_of_its_own() {
    let gate = Rig::with(&[("LANES", r#"{ orders = { kind = "plain", partitions = 2 } }"#)]).await;
    gate.pass(numbered("r", 1..=3)).await;
    gate.cli("destroy --yes").await.expect(2).says("1 worker running");
    gate.stop_workers().await;
    gate.send_all(numbered("r", [4])).await;
    let would = gate.json("destroy --dry-run").await.remove(0);
    assert_has(&would, json!({"queues": 6, "redis_keys": 3, "schema": true}));
    assert_eq!(gate.json("destroy --yes").await, [would]);

    assert_eq!(gate.queues_named("").await, [gate.name("sink")]);
    assert_eq!(gate.named("exchanges", "").await, [""; 0]);
    assert!(gate.redis_keys().is_empty());
    assert_eq!(gate.count(&format!("pg_namespace WHERE nspname = '{}'", gate.ns)).await, 0);
    assert_has(&gate.json("destroy --yes").await[0], json!({"queues": 0, "schema": false}));
}

#[tokio::test]
async fn a_schema_that_is_shared_can_be_used_again_after_destroy() {
    let gate = Rig::idle(&[]).await;
    gate.sql("CREATE TABLE theirs ()").await;
    gate.cli("destroy --yes").await.expect(0);
    let functions = format!("pg_proc WHERE pronamespace = '{}'::regnamespace", gate.ns);
    assert_eq!((gate.count("theirs").await, gate.count(&functions).await), (0, 0));
    gate.cli("migrate").await.expect(0);
}
