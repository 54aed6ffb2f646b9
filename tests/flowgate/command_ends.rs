//! Commands that never arrive, expire or time out, and what their senders are told.

use lapin::BasicProperties;
use serde_json::json;

use crate::rig::*;

fn restart(id: &str) -> Message {
    command("kiosk", "restart").and(json!({"command_id": id}))
}

/// The commands have become `unroutable` letters, and a consumer's queue is bound again.
async fn after_unroutable(commands: &[Message]) -> Rig {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.send_all(commands.to_vec()).await;
    gate.letters(commands.len() as i64).await;
    gate.bind_sink().await;
    gate
}

#[tokio::test]
async fn an_unroutable_command_holds_back_neither_an_equal_one_nor_its_own_id() {
    let gate = after_unroutable(&[restart("c1")]).await;
    let sent = [restart("c2"), status("c2", "completed"), restart("c1"), restart("c1")];
    assert_eq!(
        keys(&gate.pass(sent).await),
        ["command.request", "command.request", "command.skipped"]
    );
    gate.json("dlq replay --all --yes").await;
    assert!(gate.output().await.is_empty(), "it has been sent anew, so its letter is a duplicate");
}

#[tokio::test]
async fn a_replay_refuses_a_command_that_has_ended() {
    let other = command("till", "restart").and(json!({"command_id": "c2"}));
    let gate = after_unroutable(&[restart("c1"), other]).await;
    gate.pass([status("c1", "cancelled")]).await;
    gate.cli("dlq replay --reason unroutable --yes").await;
    assert_eq!(field(&gate.output().await, "command_id"), ["c2"]);
    assert_eq!(gate.letters(1).await[0]["reason"], "command_ended");
}

#[tokio::test]
async fn a_pending_command_holds_back_no_other_once_its_expiration_has_passed() {
    let gate = Rig::start().await;
    let picked_up = command("till", "restart").and(json!({"command_id": "t1"})).expiring_in(2000);
    gate.pass([restart("c1").expiring_in(2000), picked_up, status("t1", "sent")]).await;
    pause(2100).await;
    let out = gate.pass([restart("c2"), command("till", "restart")]).await;
    assert_eq!(keys(&out), ["command.request", "command.skipped"]);
}

#[tokio::test]
async fn an_id_that_was_skipped_is_forwarded_later_even_if_it_is_redelivered() {
    let gate = Rig::start().await;
    gate.pass([restart("c1"), restart("c2"), status("c1", "completed")]).await;
    gate.stop_workers().await;
    gate.send(restart("c2")).await;
    gate.amqp.take_and_hand_back(&gate.name("commands")).await;
    gate.add_worker().await;
    assert_eq!(keys(&gate.output().await), ["command.request"]);
}

#[tokio::test]
async fn ignored_params_do_not_make_a_command_different() {
    let gate = Rig::with(&[("COMMANDS__IGNORE", "['/request_id']")]).await;
    let print = |request: u32, copies: u32| {
        command("kiosk", "print").and(json!({"params": {"request_id": request, "copies": copies}}))
    };
    let out = gate.pass([print(1, 1), print(2, 1), print(3, 2)]).await;
    assert_eq!(keys(&out), ["command.request", "command.skipped", "command.request"]);
}

#[tokio::test]
async fn a_command_with_no_final_status_times_out_once() {
    let gate = Rig::with(&[("COMMANDS__TIMEOUT", "1s")]).await;
    gate.add_worker().await;
    let ends = command("till", "restart").and(json!({"command_id": "ends"}));
    gate.send_all([ends, status("ends", "completed"), restart("hangs"), status("hangs", "sent")])
        .await;
    assert_has(
        &gate.event("command.timed_out").await,
        json!({"command_id": "hangs", "agent_id": "kiosk", "last_status": "sent"}),
    );
    assert_eq!(gate.json("commands show hangs").await[0]["status"], "timed_out");
    assert_eq!(
        keys(&gate.pass([restart("next"), status("next", "failed")]).await),
        ["command.request"]
    );
}

#[tokio::test]
async fn a_request_is_answered_under_its_token_with_its_correlation_id() {
    let gate = Rig::start().await;
    let ask = |token: &str| {
        let headers = table(json!({"x-flowgate-answer": token}));
        let properties =
            BasicProperties::default().with_headers(headers).with_correlation_id(token.into());
        command("kiosk", "restart").with(properties)
    };
    let out = gate.pass([ask("one"), ask("two")]).await;
    assert_eq!(keys(&out), ["command.request", "answer.one", "command.skipped", "answer.two"]);
    let id = out[0].id();
    assert_has(
        &out[1].json(),
        json!({"outcome": "accepted", "command_id": id, "duplicate_of": null}),
    );
    assert_has(&out[3].json(), json!({"outcome": "skipped", "duplicate_of": id}));
    let correlation_id =
        |message: &Message| message.properties.correlation_id().clone().unwrap().to_string();
    assert_eq!(Vec::from_iter(out.iter().map(correlation_id)), ["one", "one", "two", "two"]);
}

#[tokio::test]
async fn the_history_keeps_the_other_fields_of_a_status_up_to_a_size() {
    let gate = Rig::start().await;
    let running = status("c1", "running").and(json!({"log": "x".repeat(100_000)}));
    gate.pass([restart("c1"), running, status("c1", "failed").and(json!({"error": "disk full"}))])
        .await;
    gate.cli("commands show c1").await.expect(0).says("disk full");
    let kept = gate.json("commands show c1").await[0].to_string();
    assert!(kept.contains("xxxx") && kept.len() < 8000, "{}", kept.len());
}
