//! The id check, the window and statuses.

use lapin::BasicProperties;
use serde_json::json;

use crate::rig::*;

const OUT: &str = "command.request";
const SKIP: &str = "command.skipped";

fn restart() -> Message {
    command("kiosk", "restart")
}

fn named(id: &str) -> Message {
    restart().and(json!({"command_id": id}))
}

async fn age(gate: &Rig, minutes: u32) {
    gate.sql(&format!(
        "UPDATE commands SET admitted_at = admitted_at - interval '{minutes} minutes'"
    ))
    .await;
}

#[tokio::test]
async fn rapid_repeats_for_one_agent_pass_once() {
    let gate = Rig::start().await;
    let out = gate.pass([restart(), restart(), restart()]).await;
    assert_eq!(keys(&out), [OUT, SKIP, SKIP]);
    let id = out[0].properties.message_id().clone().unwrap().to_string();
    assert_eq!(out[0].id(), id);
    assert_has(
        &out[1].json(),
        json!({"duplicate_of": id, "rule": "window", "agent_id": "kiosk", "command_type": "restart"}),
    );
    assert_has(&gate.json(&format!("commands show {id}")).await[0], json!({"status": "pending"}));
}

#[tokio::test]
async fn other_types_agents_and_params_pass() {
    let gate = Rig::start().await;
    let with = |params| restart().and(json!({"params": params}));
    let reordered = Message::raw(
        OUT,
        r#"{"params":{"b":2,"a":1},"command_type":"restart","agent_id":"kiosk"}"#,
    );
    let out = gate
        .pass([
            restart(),
            command("kiosk", "update"),
            command("till", "restart"),
            with(json!({"a": 1, "b": 2})),
            reordered,
            with(json!({})),
        ])
        .await;
    assert_eq!(keys(&out), [OUT, OUT, OUT, OUT, SKIP, SKIP]);
}

#[tokio::test]
async fn a_scheduler_on_an_interval_passes_once_a_window() {
    let gate = Rig::start().await;
    let mut outcomes = Vec::new();
    for _ in 0..7 {
        outcomes.push(gate.pass([restart()]).await.remove(0).key);
        age(&gate, 2).await;
    }
    assert_eq!(outcomes, [OUT, SKIP, SKIP, OUT, SKIP, SKIP, OUT]);
}

#[tokio::test]
async fn force_and_critical_skip_the_window_but_not_the_id_check() {
    let gate = Rig::start().await;
    let (force, critical) = (json!({"force": true}), json!({"critical": true}));
    let out = gate
        .pass([
            named("1"),
            named("2").and(force.clone()),
            named("3").and(critical),
            named("2").and(force),
        ])
        .await;
    assert_eq!(keys(&out), [OUT, OUT, OUT, SKIP]);
    assert_eq!(
        gate.audited("agent_id = 'kiosk'").await,
        ["forwarded new", "forwarded forced", "forwarded critical", "duplicate command_id"]
    );
}

#[tokio::test]
async fn the_id_is_the_command_id_else_the_message_id() {
    let gate = Rig::start().await;
    let as_message = |id: &str| BasicProperties::default().with_message_id(id.into());
    let out = gate
        .pass([
            named("c").with(as_message("m")),
            command("other", "x").with(as_message("c")),
            command("third", "x").with(as_message("m")),
        ])
        .await;
    assert_eq!(keys(&out), [OUT, SKIP, OUT]);
    assert_eq!(out[0].properties.message_id(), as_message("c").message_id());
    assert_eq!(out[0].header("x-flowgate-message-id").unwrap(), "m");
}

#[tokio::test]
async fn a_retry_passes_as_soon_as_the_command_has_moved_on() {
    let gate = Rig::start().await;
    for (state, retry) in [
        ("sent", SKIP),
        ("running", OUT),
        ("completed", OUT),
        ("failed", OUT),
        ("timed_out", OUT),
        ("cancelled", OUT),
    ] {
        let first = command(state, "restart").and(json!({"command_id": state}));
        let out = gate
            .pass([first.clone(), status(state, state), first, command(state, "restart")])
            .await;
        assert_eq!(keys(&out), [OUT, SKIP, retry], "{state}");
    }
}

#[tokio::test]
async fn closing_the_newest_command_uncovers_an_older_open_one() {
    let gate = Rig::start().await;
    gate.pass([named("old")]).await;
    gate.pass([named("new").and(json!({"force": true}))]).await;
    assert_eq!(
        field(&gate.pass([status("new", "failed"), restart()]).await, "duplicate_of"),
        ["old"]
    );
}

#[tokio::test]
async fn a_status_that_changes_nothing_is_only_audited() {
    let gate = Rig::start().await;
    gate.pass([
        named("c"),
        status("c", "failed"),
        status("c", "running"),
        status("c", "completed"),
        status("absent", "sent"),
    ])
    .await;
    assert_eq!(
        gate.audited("kind = 'status'").await,
        ["applied new", "ignored no_change", "ignored no_change", "ignored unknown_command"]
    );
    assert_eq!(gate.json("commands list --agent kiosk --status failed").await.len(), 1);
    assert_eq!(gate.count("dead_letters").await, 0);
}

#[tokio::test]
async fn the_policy_is_set_by_type() {
    let gate = Rig::with(&[
        ("COMMANDS__WINDOWS", r#"{ping = "1m"}"#),
        ("COMMANDS__CHECKED_TYPES", r#"["ping", "restart", "halt"]"#),
        ("COMMANDS__CRITICAL_TYPES", r#"["halt"]"#),
        ("COMMANDS__MATCH_PARAMS", "false"),
        ("COMMANDS__SKIP_LOG_LEVEL", "warn"),
    ])
    .await;
    let each = |n: u32| {
        ["ping", "restart", "halt", "unchecked"]
            .map(|kind| command("kiosk", kind).and(json!({"params": {"n": n}})))
    };
    gate.pass(each(1)).await;
    age(&gate, 2).await;
    assert_eq!(keys(&gate.pass(each(2)).await), [OUT, SKIP, OUT, OUT]);
    let line = gate.worker().logged("skipped a duplicate command").await;
    assert_has(&line, json!({"level": "WARN", "agent_id": "kiosk", "command_type": "restart"}));
}

#[tokio::test]
async fn twins_pass_once_with_two_workers_and_a_change_of_consumer() {
    let gate = Rig::start().await;
    gate.add_worker().await;
    let round =
        || (0..200).flat_map(|agent| [0, 1].map(|_| command(&agent.to_string(), "restart")));
    let mut out = gate.pass(round()).await;
    let first = gate.workers.lock().unwrap().remove(0);
    first.terminate().await;
    out.extend(gate.pass(round()).await);
    out.retain(|message| message.key == OUT);
    assert_eq!(field(&out, "agent_id"), Vec::from_iter((0..200).map(|agent| agent.to_string())));
}
