//! A kill at each step of admit, release, replay and cleanup, found by what the step sends.

use serde_json::json;

use super::{ACK, NACK, PUBLISH};
use crate::rig::checker::Load;
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

type Step = (&'static str, &'static [&'static [u8]]);

const DATABASE: &str = "DATABASE_URL";
const BROKER: &str = "AMQP_URL";
const REDIS: &str = "REDIS_URL";
const COMMIT: &[u8] = b"COMMIT\0";

/// Each step twice: stopped before its request reaches the server, and stopped after.
fn both_sides(steps: &[Step]) -> impl Iterator<Item = (&'static str, Trap)> {
    steps
        .iter()
        .flat_map(|&(server, after)| [false, true].map(|arrives| (server, Trap { after, arrives })))
}

/// Runs `flowgate` with these words until it reaches a step, and kills it there.
async fn kill_at(gate: &Rig, words: &[&str], server: &str, trap: Trap) {
    let proxy = Proxy::to(&gate.env[server]).await;
    let mut url = url::Url::parse(&proxy.url).unwrap();
    if server == DATABASE {
        // So that each statement's text is sent every time, in the clear.
        url.query_pairs_mut()
            .append_pair("statement-cache-capacity", "0")
            .append_pair("sslmode", "disable");
    }
    proxy.arm(trap);
    let mut victim =
        gate.command(&[(server, url.as_str()), ("LOG", "off")]).args(words).spawn().unwrap();
    proxy.sprung().await;
    pause(30).await;
    victim.kill().and_then(|()| victim.wait()).unwrap();
}

#[tokio::test]
async fn a_kill_at_each_step_of_admit_and_release() {
    let steps: &[Step] = &[
        (REDIS, &[b"\r\nPX\r\n"]),
        (DATABASE, &[b"INSERT INTO verdicts\n"]),
        (DATABASE, &[b"INSERT INTO slots"]),
        (DATABASE, &[b"INSERT INTO memory"]),
        (DATABASE, &[b"INSERT INTO commands"]),
        (DATABASE, &[b"INSERT INTO audit"]),
        (BROKER, &[b"publish flows", b"flow.record"]),
        (BROKER, &[b"publish commands", PUBLISH]),
        (DATABASE, &[b"UPDATE runs SET parent"]),
        (BROKER, &[b"flow.completed"]),
        (DATABASE, &[b"INSERT INTO slots", COMMIT]),
        (DATABASE, &[b"INSERT INTO commands", COMMIT]),
        (REDIS, &[b"KEEPTTL"]),
        (BROKER, &[b" flows", ACK]),
        (BROKER, &[b" commands", ACK]),
        (DATABASE, &[b"INSERT INTO verdicts SELECT"]),
        (BROKER, &[b" hold.flows", NACK]),
        (BROKER, &[b" hold.commands", NACK]),
    ];
    let gate = Rig::idle(&[]).await;
    let kills = async {
        for (server, trap) in both_sides(steps) {
            kill_at(&gate, &["run"], server, trap).await;
        }
    };
    let published = gate.under_load(Load { run_size: 160, per_second: 600 }, kills).await;
    gate.add_worker().await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_replay() {
    let steps: &[Step] = &[
        (DATABASE, &[b"ORDER BY id FOR UPDATE"]),
        (BROKER, &[PUBLISH]),
        (DATABASE, &[b"DELETE FROM dead_letters"]),
        (DATABASE, &[COMMIT]),
    ];
    let gate = Rig::start().await;
    for (n, (server, trap)) in both_sides(steps).enumerate() {
        let run = n.to_string();
        gate.send(Message {
            key: "misrouted".to_owned(),
            ..record(&run, &run, json!({"expected": {"records": 1}}))
        })
        .await;
        gate.letters(1).await;
        let replay = "dlq replay --all --yes --routing-key flow.record";
        kill_at(&gate, &Vec::from_iter(replay.split(' ')), server, trap.clone()).await;
        gate.json(replay).await;
        assert_eq!(keys(&gate.output().await), ["flow.record", "flow.completed"], "{trap:?}");
    }
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_cleanup() {
    let steps: &[Step] = &[
        (DATABASE, &[b"INSERT INTO cleanups", COMMIT]),
        (BROKER, &[b" cleanup", ACK]),
        (BROKER, &[b"flow.completed"]),
        (DATABASE, &[b"cleanup = request", COMMIT]),
        (REDIS, &[b"UNLINK"]),
        (DATABASE, &[b"DELETE FROM slots", COMMIT]),
        (DATABASE, &[b"DELETE FROM memory", COMMIT]),
        (BROKER, &[b"flow.cleaned"]),
        (DATABASE, &[b"SET finished_at", COMMIT]),
    ];
    let gate = Rig::idle(&[("FLOWS__FINISH_GRACE", "0s"), ("CLEANUP__BATCH_SIZE", "2")]).await;
    for (n, (server, trap)) in both_sides(steps).enumerate() {
        let flow = json!({"flow_id": n});
        let records = ["a", "b", "c"].map(|id| record("r", id, flow.clone()));
        gate.send_all(records.into_iter().chain([finished(json!(null)).and(flow)])).await;
        kill_at(&gate, &["run"], server, trap.clone()).await;
        gate.add_worker().await;
        let out = gate.through("flow.cleaned").await;
        assert_eq!(
            keys(&out),
            ["flow.record", "flow.record", "flow.record", "flow.completed", "flow.cleaned"],
            "{trap:?}"
        );
        assert_has(
            &out[4].json(),
            json!({"flow_id": n.to_string(), "database_entries_deleted": 6}),
        );
        gate.stop_workers().await;
    }
    assert_eq!(
        (gate.redis_keys().len(), gate.count("slots").await, gate.count("dead_letters").await),
        (0, 0, 0)
    );
    gate.add_worker().await;
    assert!(gate.output().await.is_empty());
}
