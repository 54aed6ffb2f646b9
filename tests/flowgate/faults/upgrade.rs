//! What the released version 1 stored, queued and held, after its real binary has gone.

use std::process::Command;

use lapin::BasicProperties;
use serde_json::json;

use super::{ACK, BROKER, COMMIT, DATABASE, NACK, kill_at, kill_worker_at};
use crate::rig::checker::Findings;
use crate::rig::proxy::Trap;
use crate::rig::*;

const BEFORE_RELEASE: Trap = Trap { after: &[b" hold.flows", NACK], arrives: false };

fn version_1(gate: &Rig) -> Command {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/released-binary");
    let built = Command::new(script).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    gate.command_for(String::from_utf8(built.stdout).unwrap().trim(), &[])
}

async fn started_by_version_1() -> (Rig, Worker) {
    let gate = Rig::bare(&[]);
    let old = Worker::spawn(version_1(&gate));
    old.ready().await;
    gate.bind_sink().await;
    (gate, old)
}

async fn kill_version_1_at(gate: &Rig, server: &str, trap: Trap) {
    let mut worker = version_1(gate);
    worker.arg("run");
    kill_at(gate, worker, server, trap).await;
}

#[tokio::test]
async fn its_tables_open_whole() {
    let (gate, old) = started_by_version_1().await;
    let run = |name| ["a", "b"].map(|id| record(name, id, json!({"expected": {"records": 3}})));
    let named = command("kiosk", "restart").and(json!({"command_id": "c"}));
    let misrouted = record("monday", "c", json!({})).under_key("flow.recrod");
    assert_eq!(
        gate.pass(run("monday").into_iter().chain([named.clone(), misrouted])).await.len(),
        3
    );
    gate.delete_sink().await;
    gate.send(page("monday", 1)).await;
    until("both letters", async || gate.count("dead_letters").await == 2).await;
    old.terminate().await;
    gate.bind_sink().await;

    gate.add_worker().await;
    let again = [run("monday"), run("tuesday")].concat().into_iter().chain([named]);
    assert_eq!(keys(&gate.pass(again).await), ["command.skipped"]);
    gate.json("dlq replay --reason unroutable").await;
    gate.json("dlq replay --reason unknown_route --routing-key flow.record").await;
    let out = gate.output().await;
    assert_eq!(keys(&out), ["flow.page", "flow.record", "flow.completed"]);
    assert!(out[0].header("x-death").is_none());
    assert_has(
        &out[2].json(),
        json!({"run_id": "monday", "records": {"seen": 3, "duplicates": 2}}),
    );
    assert_eq!(gate.json("audit --flow f --id a").await.len(), 3);
    gate.cli("cleanup --expired").await.expect(0);
    Ran::of(version_1(&gate), ["run"], "").await.expect(1).says("upgrade flowgate");
}

#[tokio::test]
async fn its_audit_rows_stay_where_they_are_and_read_as_one_trail_with_the_new() {
    let (gate, old) = started_by_version_1().await;
    let run = |name| ["a", "a", "b"].map(|id| record(name, id, json!({})));
    gate.pass(run("monday")).await;
    old.terminate().await;
    let places = |table: &str| {
        format!(
            "SELECT concat(pg_relation_filenode(tableoid), ctid, xmin) FROM {table} ORDER BY id"
        )
    };
    let before = gate.texts(&places("audit")).await;

    gate.add_worker().await;
    gate.pass([run("monday"), run("tuesday")].concat()).await;
    assert_eq!(gate.texts(&places("audit_v1")).await, before);
    for (filter, rows) in [("", 9), (" --run monday", 6), (" --id b", 3), (" --since 1h", 9)] {
        assert_eq!(gate.json(&format!("audit --flow f{filter}")).await.len(), rows, "{filter}");
    }
    let of_b = gate.json("audit --flow f --id b").await;
    assert_eq!(of_b[0]["duplicate_of"]["id"], of_b[2]["id"]);
    gate.json("erase --id b --yes").await;
    assert_eq!(gate.count("audit WHERE flow_id = 'f'").await, 6);

    gate.sql("UPDATE audit_partitions SET opens_at = opens_at - interval '31 days'").await;
    assert_eq!(gate.json("cleanup --expired").await[0]["audit_partitions_dropped"], 1);
    assert_eq!(gate.texts("SELECT pg_relation_size('audit_v1')::text").await, ["0"]);
    assert_eq!(gate.count("audit WHERE flow_id = 'f'").await, 4);
}

#[tokio::test]
async fn what_it_remembered_still_counts_under_any_routing_key() {
    let (gate, old) = started_by_version_1().await;
    let keyed = |message: Message| {
        let key = format!("{}.shop", message.key);
        message.under_key(&key)
    };
    let order = |run, state| keyed(record(run, "order", json!({"state": state})));
    let unchanged =
        |run| [record(run, "a", json!({"n": 1.50, "list": []})), page(run, 1)].map(keyed);
    let nameless =
        [record("monday", "", json!({"n": 1})), record("monday", "", json!({"seq": 1}))].map(keyed);
    let monday = [&unchanged("monday")[..], &nameless].concat();
    gate.pass(monday.clone()).await;
    for state in ["open", "paid"] {
        assert_eq!(gate.pass([order("monday", state)]).await.len(), 1);
    }
    old.terminate().await;

    gate.add_worker().await;
    let again =
        [&monday[..], &unchanged("tuesday"), &[order("monday", "paid"), order("tuesday", "paid")]];
    assert!(gate.pass(again.concat()).await.is_empty());
    let deleted = unchanged("wednesday")[0].clone().under_key("flow.record.deleted");
    let out = gate.pass([order("monday", "open"), deleted]).await;
    assert_eq!(keys(&out), ["flow.record.shop", "flow.record.deleted"]);
}

#[tokio::test]
async fn what_it_held_comes_out_unmarked_and_with_its_properties() {
    let (gate, old) = started_by_version_1().await;
    old.terminate().await;
    let properties = BasicProperties::default().with_priority(7).with_expiration("600000".into());
    gate.send(record("r", "a", json!({"expected": {"records": 1}})).with(properties)).await;
    kill_version_1_at(&gate, BROKER, BEFORE_RELEASE).await;
    // These have no stamp, and one that is older than any on record.
    let stamped = BasicProperties::default()
        .with_headers(table(json!({"x-flowgate-batch": uuid::Uuid::from_u128(1)})));
    gate.amqp.publish(&gate.name("hold.flows"), &[page("r", 1), page("r", 2).with(stamped)]).await;

    gate.add_worker().await;
    let out = gate.output().await;
    assert_eq!(keys(&out), ["flow.record", "flow.completed"]);
    assert!(out[0].header("x-death").is_none() && out[0].properties.expiration().is_some());
    assert_eq!(out[0].properties.priority(), &Some(7));
    assert!(gate.letters(2).await.iter().all(|letter| letter["reason"] == "ambiguous"));
    assert_eq!(gate.amqp.depth(&gate.name("hold.flows")).await, 0);
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_holding_queue_that_is_slow_to_answer_is_not_taken_for_empty() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let gate = Rig::bare(&[(BROKER, &servers.url("AMQP"))]);
    let old = Worker::spawn(version_1(&gate));
    old.ready().await;
    gate.bind_sink().await;
    old.terminate().await;
    gate.send(record("r", "a", json!({}))).await;
    kill_version_1_at(&gate, BROKER, BEFORE_RELEASE).await;

    let queue = format!("'%2F_{}'", gate.name("hold.flows"));
    servers.rabbitmqctl(&["eval", &format!("sys:suspend({queue}).")]).await;
    let worker = gate.spawn(&[]);
    worker.unready("slow to say").await;
    servers.rabbitmqctl(&["eval", &format!("sys:resume({queue}).")]).await;
    worker.ready().await;
    assert_eq!(keys(&gate.output().await), ["flow.record"]);
}

#[tokio::test]
async fn what_it_admitted_and_did_not_acknowledge_is_not_forwarded_again() {
    let (gate, old) = started_by_version_1().await;
    old.terminate().await;
    gate.send(command("kiosk", "restart").and(json!({"force": true}))).await;
    kill_version_1_at(&gate, BROKER, Trap { after: &[b" commands", ACK], arrives: false }).await;
    gate.add_worker().await;
    assert_eq!(keys(&gate.output().await), ["command.request"]);
    assert_eq!(gate.letters(1).await[0]["reason"], "ambiguous");
}

#[tokio::test]
async fn nothing_is_lost_or_repeated_if_it_was_killed_mid_batch_and_its_successor_too() {
    for (server, trap) in [
        // The released binary never changes, and nor does the wording of its statements.
        (DATABASE, Trap { after: &[b"INSERT INTO slots", COMMIT], arrives: false }),
        (DATABASE, Trap { after: &[b"INSERT INTO slots", COMMIT], arrives: true }),
    ] {
        let (gate, old) = started_by_version_1().await;
        old.terminate().await;
        let published = gate.preload(Load::default(), 30_000).await;
        kill_version_1_at(&gate, server, trap).await;
        kill_version_1_at(&gate, BROKER, BEFORE_RELEASE).await;
        kill_worker_at(&gate, BROKER, Trap { after: &[b" hold.flows", ACK], arrives: false }).await;
        gate.add_worker().await;
        // Version 1 marks what it releases, keeps no order, and counts a redelivery as a duplicate.
        let may_repeat = gate.amqp.is_older_than_4().await;
        let allow = |Findings { marked_dead, out_of_order, miscounted, repeated, .. }| Findings {
            marked_dead,
            out_of_order,
            miscounted,
            repeated: if may_repeat { repeated } else { 0 },
            ..Findings::default()
        };
        gate.assert_findings(&published, allow).await;
    }
}
