//! A crash changes no outcome: what is delivered again is neither judged twice nor taken for old.

use serde_json::json;

use super::{ACK, BROKER, COMMIT, DATABASE, kill_worker_at, work_goes_on};
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

const BEFORE_ACK_OF_FLOWS: Trap = Trap { after: &[b" flows", b"\x02fg", ACK], arrives: false };
const BEFORE_ACK_OF_COMMANDS: Trap =
    Trap { after: &[b" commands", b"\x02fg", ACK], arrives: false };
/// `basic.cancel`, with the consumer's tag.
const CANCEL_OF_INPUT: &[u8] = b"\x00\x3c\x00\x1e\x02fg";

#[tokio::test]
async fn counts_skips_and_dead_letters_are_exact_when_acknowledgements_are_lost() {
    let gate = Rig::idle(&[]).await;
    let (restart, forced) =
        (command("a", "restart"), command("b", "halt").and(json!({"force": true})));
    gate.send_all([restart.clone(), forced, restart, Message::raw("flow.record", "{")]).await;
    gate.send_all(numbered("r", [1, 1, 2]).into_iter().chain([expect("r", json!({"records": 3}))]))
        .await;
    for trap in [BEFORE_ACK_OF_FLOWS, BEFORE_ACK_OF_COMMANDS] {
        kill_worker_at(&gate, BROKER, trap).await;
        // So that the next worker has something to acknowledge, even if this one got that far.
        gate.send(status("absent", "sent")).await;
    }
    gate.add_worker().await;
    let out = gate.less_repeats_of_an_old_broker(gate.pass(numbered("r", [3])).await).await;
    let count = |key: &str| out.iter().filter(|message| message.key == key).count();
    assert_eq!(["flow.record", "command.request", "command.skipped"].map(count), [3, 2, 1]);
    let completed = out.iter().find(|message| message.key == "flow.completed").unwrap().json();
    assert_has(&completed, json!({"records": {"seen": 3, "forwarded": 3, "duplicates": 1}}));
    assert_eq!(gate.letters(1).await[0]["reason"], "invalid");
}

#[tokio::test]
async fn a_skipped_command_stays_skipped_and_a_forced_one_passes_once() {
    let gate = Rig::idle(&[("COMMANDS__WINDOW", "300ms")]).await;
    let restart = command("kiosk", "restart");
    gate.send_all([restart.clone(), restart.clone(), restart.and(json!({"force": true}))]).await;
    kill_worker_at(&gate, BROKER, BEFORE_ACK_OF_COMMANDS).await;
    let admitted = gate.count("audit").await;
    pause(400).await;
    gate.add_worker().await;
    let out = gate.less_repeats_of_an_old_broker(gate.output().await).await;
    // If the first batch held only the first, the second comes after the window.
    let second = if admitted > 1 { "command.skipped" } else { "command.request" };
    assert_eq!(keys(&out), ["command.request", second, "command.request"]);
}

#[tokio::test]
async fn a_command_that_equals_an_old_one_is_forwarded_after_postgres_was_killed() {
    let servers = Servers::with(&["postgres"]).await;
    let gate = Rig::with(&[(DATABASE, &servers.url("DATABASE"))]).await;
    let forced = command("kiosk", "restart").and(json!({"force": true}));
    gate.send(forced.clone()).await;
    let first = gate.through("command.request").await.remove(0);
    servers.signal("postgres", "KILL").await;
    gate.send(forced).await;
    gate.worker().unready("PostgreSQL").await;
    servers.start(&["postgres"]).await;
    let mut out = gate.output().await;
    // An old broker may get the first again, if PostgreSQL died before it was told of the confirm.
    out.retain(|message| message.id() != first.id());
    assert_eq!((keys(&out), gate.count("dead_letters").await), (vec!["command.request"], 0));
}

#[tokio::test]
async fn a_command_that_equals_an_old_one_is_forwarded_after_a_kill_before_its_commit() {
    let gate = Rig::start().await;
    let forced = command("kiosk", "restart").and(json!({"force": true}));
    gate.send(forced.clone()).await;
    gate.through("command.request").await;
    gate.stop_workers().await;
    gate.send(forced).await;
    kill_worker_at(&gate, DATABASE, Trap { after: &[b"kiosk", COMMIT], arrives: false }).await;
    gate.add_worker().await;
    assert_eq!(keys(&gate.output().await), ["command.request"]);
}

#[tokio::test]
async fn order_holds_when_a_large_backlog_is_handed_back_again_and_again() {
    const LARGE: u32 = 300;
    let gate = Rig::idle(&[]).await;
    let padded = |message: Message| message.and(json!({"pad": "x".repeat(200 << 10)}));
    gate.send_all(numbered("r", 1..=LARGE).into_iter().map(padded)).await;
    gate.send_all(numbered("r", LARGE + 1..=5000)).await;
    for _ in 0..3 {
        kill_worker_at(&gate, BROKER, BEFORE_ACK_OF_FLOWS).await;
    }
    gate.add_worker().await;
    let out = gate.less_repeats_of_an_old_broker(gate.output().await).await;
    assert_eq!(field(&out, "seq"), Vec::from_iter(1..=5000));
    assert_eq!(gate.count("audit WHERE outcome = 'duplicate'").await, 0);
}

/// After a cancel, the broker puts the deliveries that were on their way before those that the worker held.
#[tokio::test]
async fn order_holds_when_a_worker_hands_its_deliveries_back_and_lives() {
    let gate = Rig::idle(&[]).await;
    let (broker, database) =
        (Proxy::to(&gate.env[BROKER]).await, Proxy::to(&gate.env[DATABASE]).await);
    broker.arm(Trap { after: &[CANCEL_OF_INPUT], arrives: true });
    let worker = gate.spawn(&[(BROKER, &broker.url), (DATABASE, &database.url)]);
    gate.workers.lock().unwrap().push(worker);
    let faults = async {
        for _ in 0..3 {
            database.arm(Trap { after: &[b"same_slot", COMMIT], arrives: true });
            database.sprung().await;
            pause(100).await;
            database.cut();
            pause(100).await;
            assert!(broker.is_armed(), "the worker cancelled a subscription");
            work_goes_on(&gate).await;
        }
    };
    gate.assert_exact(&gate.under_load(Load::at(1500), faults).await).await;
}
