//! `flow.finished`, and cleanups on demand.

use flowgate::config::Sources;
use flowgate::ops::Ops;
use serde_json::json;
use sqlx::Executor;

use crate::rig::*;

fn complete_run(run: &str, records: u32) -> Vec<Message> {
    let records = Vec::from_iter((0..records).map(|n| record(run, &n.to_string(), json!({}))));
    [vec![expect(run, json!({"records": records.len()}))], records].concat()
}

#[tokio::test]
async fn finishing_a_run_deletes_its_keys_and_rows_and_closes_it() {
    let gate = Rig::start().await;
    gate.send_all(
        [
            complete_run("r", 3),
            vec![record("r", "0", json!({"v": 2})), finished("r"), finished("r")],
        ]
        .concat(),
    )
    .await;
    let cleaned = gate.event("flow.cleaned").await;
    assert_has(
        &cleaned,
        json!({"flow_id": "f", "run_id": "r", "redis_keys_deleted": 3, "database_entries_deleted": 3}),
    );
    assert_has(
        &gate.worker().logged("cleaned up").await,
        json!({"keys_deleted": 3, "rows_deleted": 3, "runs": 1}),
    );
    assert_eq!((gate.count("slots").await, gate.count("memory").await), (0, 3));

    gate.send_all([page("r", 1), finished("r")]).await;
    assert_has(
        &gate.letters(1).await[0],
        json!({"reason": "run_closed", "flow_id": "f", "run_id": "r"}),
    );
    until("the refused page's key to go", async || gate.redis_keys().is_empty()).await;
    until("the third request", async || gate.count("audit WHERE kind = 'finished'").await == 3)
        .await;
    assert!(gate.output().await.is_empty());
    assert_eq!(
        (
            gate.count("cleanups").await,
            gate.count("audit WHERE kind = 'record' AND flow_id = 'f'").await
        ),
        (1, 4)
    );
}

#[tokio::test]
async fn finishing_a_flow_takes_its_runs_so_far_and_its_memory() {
    let gate = Rig::with(&[("CLEANUP__BATCH_SIZE", "2")]).await;
    let other = record("a", "0", json!({"flow_id": "other"}));
    gate.send_all(
        [complete_run("a", 5), complete_run("b", 5), vec![other, finished(json!(null))]].concat(),
    )
    .await;
    assert_has(
        &gate.event("flow.cleaned").await,
        json!({"run_id": null, "redis_keys_deleted": 10, "database_entries_deleted": 15}),
    );
    assert_eq!((gate.count("slots").await, gate.count("memory").await), (1, 1));
    assert_eq!(gate.pass(complete_run("c", 5)).await.len(), 6);
}

#[tokio::test]
async fn a_cleanup_that_overtakes_its_backlog_waits_for_it() {
    let gate = Rig::idle(&[]).await;
    gate.send_all(
        [
            vec![finished("r")],
            complete_run("r", 10),
            numbered("ahead", 1..=6000),
            complete_run("r", 10),
        ]
        .concat(),
    )
    .await;
    gate.add_worker().await;
    assert_eq!(gate.through("flow.cleaned").await.len(), 10 + 1 + 6000 + 1);
    assert_eq!(
        (gate.count("dead_letters").await, gate.count("audit WHERE outcome = 'duplicate'").await),
        (0, 10)
    );
}

#[tokio::test]
async fn an_incomplete_run_is_waited_for_unless_it_is_aborted() {
    let gate = Rig::with(&[("FLOWS__FINISH_GRACE", "100ms")]).await;
    for run in ["waits", "aborts"] {
        gate.send_all([
            expect(run, json!({"records": 2})),
            record(run, run, json!({})),
            finished(run),
        ])
        .await;
    }
    gate.send_all([complete_run("control", 0), vec![finished("control")]].concat()).await;
    assert_eq!(gate.event("flow.cleaned").await["run_id"], "control");
    gate.send(finished("aborts").and(json!({"abort": true}))).await;
    assert_eq!(field(&gate.through("flow.cleaned").await, "run_id"), ["aborts"]);
    gate.send(record("waits", "last", json!({}))).await;
    assert_eq!(
        keys(&gate.through("flow.cleaned").await),
        ["flow.record", "flow.completed", "flow.cleaned"]
    );
}

#[tokio::test]
async fn a_finished_run_with_no_total_completes_with_what_it_has() {
    let gate = Rig::with(&[("FLOWS__FINISH_GRACE", "1s")]).await;
    gate.send_all([numbered("r", 1..=2), vec![finished("r")]].concat()).await;
    let out = gate.through("flow.cleaned").await;
    assert_eq!(keys(&out), ["flow.record", "flow.record", "flow.completed", "flow.cleaned"]);
    assert_has(&out[2].json(), json!({"forced": false, "records": {"seen": 2}}));
    assert_eq!(gate.count("runs WHERE completed_at >= started_at + interval '1 second'").await, 1);
    gate.send(finished("silent")).await;
    assert_eq!(keys(&gate.through("flow.cleaned").await), ["flow.completed", "flow.cleaned"]);
}

#[tokio::test]
async fn subflows_go_with_their_parent() {
    let gate = Rig::start().await;
    let (child, grandchild) = (
        record("child", "1", json!({})).under("top"),
        record("leaf", "1", json!({"flow_id": "g"})).under("child"),
    );
    gate.send_all([
        child,
        grandchild.clone(),
        expect("top", json!({"records": 0})),
        finished("top"),
    ])
    .await;
    assert_has(
        &gate.event("flow.cleaned").await,
        json!({"redis_keys_deleted": 2, "database_entries_deleted": 2}),
    );
    assert!(gate.pass([grandchild, record("new", "1", json!({})).under("top")]).await.is_empty());
    assert!(gate.letters(2).await.iter().all(|letter| letter["reason"] == "run_closed"));
}

#[tokio::test]
async fn a_dry_run_reports_what_the_real_one_deletes() {
    let gate = Rig::start().await;
    gate.pass(
        [
            complete_run("a", 3),
            complete_run("b", 4),
            vec![record("child", "1", json!({})).under("a")],
        ]
        .concat(),
    )
    .await;
    gate.stop_workers().await;
    gate.cli("cleanup f --run mistyped").await.expect(3);
    for (words, runs, keys, rows) in [("cleanup f --run a", 2, 4, 4), ("cleanup f", 1, 4, 8)] {
        let figures =
            json!({"runs": runs, "redis_keys_deleted": keys, "database_entries_deleted": rows});
        let before =
            (gate.count("slots").await, gate.count("cleanups").await, gate.redis_keys().len());
        assert_has(&gate.json(&format!("{words} --dry-run")).await[0], figures.clone());
        assert_eq!(
            (gate.count("slots").await, gate.count("cleanups").await, gate.redis_keys().len()),
            before
        );
        assert_has(&gate.json(words).await[0], figures);
    }
    gate.add_worker().await;
    assert_eq!(field(&gate.output().await, "trigger"), ["operator"; 2]);
}

#[tokio::test]
async fn the_library_has_the_same_call() {
    let gate = Rig::start().await;
    gate.pass(complete_run("r", 3)).await;
    let values = gate.env.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect();
    let ops = Ops::connect(&Sources { file: None, values }).await.unwrap();
    assert_eq!(ops.cleanup("f", Some("r"), false).await.unwrap().rows_deleted, 3);
    assert_eq!(gate.event("flow.cleaned").await["redis_keys_deleted"], 3);
}

#[tokio::test]
async fn other_flows_move_while_a_run_of_a_million_records_is_cleaned() {
    let gate = Rig::start().await;
    gate.pass(complete_run("huge", 1)).await;
    gate.sql("INSERT INTO slots SELECT key, gen_random_uuid(), int8send(n) FROM runs, generate_series(2, 1000000) AS n WHERE run_id = 'huge';
        UPDATE runs SET keys = 1000000 WHERE run_id = 'huge'").await;
    gate.send(finished("huge").and(json!({"abort": true}))).await;
    until("the purge to begin", async || gate.count("runs WHERE rows_deleted > 0").await > 0).await;
    gate.send_all(complete_run("small", 50)).await;
    assert!(!keys(&gate.through("flow.completed").await).contains(&"flow.cleaned"));
    assert_eq!(gate.event("flow.cleaned").await["database_entries_deleted"], 1_000_000);
}

#[tokio::test]
async fn a_cleanup_waits_for_what_a_blocked_worker_still_holds() {
    let gate = Rig::with(&[("FLOWS__FINISH_GRACE", "0s")]).await;
    gate.pass([record("r", "a", json!({}))]).await;
    let mut rival = gate.database().await;
    rival.execute("BEGIN; LOCK memory").await.unwrap();
    gate.send(record("r", "b", json!({}))).await;
    gate.add_worker().await;
    gate.send(finished("r")).await;
    until("a tick to be sent behind the request", async || {
        gate.count("ticks, cleanups WHERE lane = 'flows' AND sent >= requested_at").await == 1
    })
    .await;
    rival.execute("COMMIT").await.unwrap();
    assert_eq!(
        keys(&gate.through("flow.cleaned").await),
        ["flow.record", "flow.completed", "flow.cleaned"]
    );
}

#[tokio::test]
async fn each_finish_of_a_flow_is_for_its_own_runs_and_a_twin_adds_nothing() {
    let gate = Rig::start().await;
    let whole = finished(json!(null));
    gate.send_all([expect("stuck", json!({"records": 1})), whole.clone(), whole.clone()]).await;
    until("the request to start", async || {
        gate.count("cleanups WHERE started_at IS NOT NULL").await == 1
    })
    .await;
    gate.send(whole.clone().and(json!({"abort": true}))).await;
    assert_eq!(keys(&gate.through("flow.cleaned").await), ["flow.cleaned"]);
    gate.send_all([complete_run("next", 1), vec![whole]].concat()).await;
    assert_eq!(
        keys(&gate.through("flow.cleaned").await),
        ["flow.record", "flow.completed", "flow.cleaned"]
    );
    assert_eq!(gate.count("cleanups").await, 2);
}
