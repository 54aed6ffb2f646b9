//! A kill at each step of admitting, sending, takeover, replay and cleanup, found by what the step sends.

use serde_json::json;

use super::*;
use crate::rig::*;

/// One of the ledger's statements, by its file, so that a step does not depend on how it is worded.
macro_rules! statement {
    ($name:literal) => {
        include_bytes!(concat!("../../../src/ledger/sql/", $name, ".sql"))
    };
}

const CHECKPOINT: &[u8] = statement!("lanes/save");

type Step = (&'static str, &'static [&'static [u8]]);

/// Each step twice: stopped before its request reaches the server, and stopped after.
fn both_sides(steps: &[Step]) -> impl Iterator<Item = (&'static str, Trap)> {
    steps
        .iter()
        .flat_map(|&(server, after)| [false, true].map(|arrives| (server, Trap { after, arrives })))
}

/// Under a load that reaches a quorum queue and a classic one.
async fn assert_exact_after(kills: impl AsyncFnOnce(&Rig)) {
    let gate = Rig::idle(&[]).await;
    gate.bind_classic().await;
    let published = gate.under_load(Load { run_size: 160, per_second: 600 }, kills(&gate)).await;
    gate.add_worker().await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn a_kill_at_each_step_of_admitting_and_sending() {
    let steps: &[Step] = &[
        (REDIS, &[b"\r\nPX\r\n"]),
        (DATABASE, &[statement!("slots/write")]),
        (DATABASE, &[statement!("memory/write")]),
        (DATABASE, &[statement!("commands/save")]),
        (DATABASE, &[statement!("audit/add")]),
        (DATABASE, &[statement!("slots/write"), statement!("outbox/append")]),
        (DATABASE, &[statement!("slots/write"), COMMIT]),
        (DATABASE, &[statement!("commands/save"), COMMIT]),
        (REDIS, &[b"KEEPTTL"]),
        (BROKER, &[b" flows", b"\x02fg", ACK]),
        (BROKER, &[b" commands", b"\x02fg", ACK]),
        (BROKER, &[b"send flows", b"flow.record"]),
        (BROKER, &[b"send flows", b"flow.completed"]),
        (BROKER, &[b"send commands", b"command.request"]),
        (BROKER, &[b"send commands", b"command.skipped"]),
        // A takeover stores a checkpoint too, so each of these waits for a third.
        (DATABASE, &[CHECKPOINT; 3]),
        (DATABASE, &[CHECKPOINT, CHECKPOINT, CHECKPOINT, COMMIT]),
    ];
    assert_exact_after(async |gate| {
        for (server, trap) in both_sides(steps) {
            kill_worker_at(gate, server, trap).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_takeover() {
    let mut steps: Vec<Step> = vec![
        (BROKER, &[b"send flows", b"successor"]),
        (BROKER, &[b"send flows", b"x-flowgate-marker"]),
        (BROKER, &[b"send flows", b"x-flowgate-marker", ACK]),
        (DATABASE, &[statement!("broker_queues/list"), b"receipts.flows", COMMIT]),
        (BROKER, &[b"send flows", b"x-max-length"]),
        (BROKER, &[b"send flows", b"\x05owner"]),
        (DATABASE, &[statement!("lanes/take"), b"receipts.flows"]),
        (DATABASE, &[statement!("lanes/take"), b"receipts.flows", COMMIT]),
        (BROKER, &[b"send flows", UNBIND]),
        (BROKER, &[b"send flows", UNBIND, BIND]),
        (BROKER, &[DELETE, b"receipts.flows"]),
    ];
    assert_exact_after(async |gate| {
        if !gate.amqp.is_older_than_4().await {
            steps.push((BROKER, &[b"send flows", b".sender"]));
        }
        for (server, trap) in both_sides(&steps) {
            kill_worker_at(gate, BROKER, WHILE_SENDING).await;
            kill_worker_at(gate, server, trap).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_replay() {
    let steps: &[Step] = &[
        (DATABASE, &[statement!("letters/lock")]),
        (DATABASE, &[statement!("letters/delete")]),
        (DATABASE, &[statement!("outbox/append")]),
        (DATABASE, &[COMMIT]),
    ];
    let gate = Rig::start().await;
    for (n, (server, trap)) in both_sides(steps).enumerate() {
        let run = n.to_string();
        gate.send(record(&run, &run, json!({"expected": {"records": 1}})).under_key("misrouted"))
            .await;
        gate.letters(1).await;
        let replay = "dlq replay --all --yes --routing-key flow.record";
        let mut command = gate.command(&[]);
        command.args(replay.split(' '));
        kill_at(&gate, command, server, trap.clone()).await;
        gate.json(replay).await;
        assert_eq!(keys(&gate.output().await), ["flow.record", "flow.completed"], "{trap:?}");
    }
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_cleanup() {
    let steps: &[Step] = &[
        (DATABASE, &[statement!("cleanups/request_flow"), COMMIT]),
        (BROKER, &[b" cleanup", ACK]),
        (BROKER, &[b"flow.completed"]),
        (DATABASE, &[statement!("cleanups/close_runs"), COMMIT]),
        (REDIS, &[b"UNLINK"]),
        (DATABASE, &[statement!("slots/purge"), COMMIT]),
        (DATABASE, &[statement!("memory/forget"), COMMIT]),
        (BROKER, &[b"flow.cleaned"]),
        (DATABASE, &[statement!("cleanups/finish"), COMMIT]),
    ];
    let gate = Rig::idle(&[("FLOWS__FINISH_GRACE", "0s"), ("CLEANUP__BATCH_SIZE", "2")]).await;
    for (n, (server, trap)) in both_sides(steps).enumerate() {
        let flow = json!({"flow_id": n});
        let records = ["a", "b", "c"].map(|id| record("r", id, flow.clone()));
        gate.send_all(records.into_iter().chain([finished(json!(null)).and(flow)])).await;
        kill_worker_at(&gate, server, trap.clone()).await;
        gate.add_worker().await;
        let out = [gate.through("flow.cleaned").await, gate.output().await].concat();
        let out = gate.less_repeats_of_an_old_broker(out).await;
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
