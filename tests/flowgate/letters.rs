//! Dead letters, and what an operator does with them.

use lapin::BasicProperties;
use serde_json::json;

use crate::rig::*;

fn broken(run: &str, seq: u32) -> Message {
    record(run, "", json!({"seq": seq, "record_id": 1.5}))
}

#[tokio::test]
async fn a_bad_message_is_stored_whole_and_blocks_neither_neighbours_nor_its_correction() {
    let gate = Rig::start().await;
    let properties = BasicProperties::default()
        .with_app_id("shop".into())
        .with_headers(table(json!({"tenant": "acme"})));
    let bad = broken("r", 2).with(properties);
    let out = gate
        .pass([numbered("r", [1]), vec![bad.clone(), bad.clone()], numbered("r", [3, 2])].concat())
        .await;
    assert_eq!(field(&out, "seq"), [1, 3, 2]);
    assert_has(
        &gate.letters(2).await[0],
        json!({
            "reason": "invalid", "detail": "record_id must be a string or an integer: 1.5", "routing_key": "flow.record",
            "flow_id": "f", "run_id": "r", "body": str::from_utf8(&bad.body).unwrap(),
            "properties": {"app_id": "shop", "headers": {"tenant": "acme"}},
        }),
    );
    assert_has(
        &gate.json("dlq list --summary").await[0],
        json!({"count": 2, "cause": "record_id must be a string or an integer"}),
    );
}

#[tokio::test]
async fn a_run_shows_what_blocks_it_and_an_edited_replay_completes_it_once() {
    let gate = Rig::start().await;
    gate.pass(
        [numbered("r", [1, 3]), vec![broken("r", 2), expect("r", json!({"records": 3}))]].concat(),
    )
    .await;
    gate.cli("runs show f r")
        .await
        .expect(0)
        .says("1 record missing; seq 2 not seen; 1 dead letter");
    gate.cli("dlq replay 1").await.expect(4).says("record_id must be");
    gate.cli_with("dlq replay 1 --body -", "{").await.expect(4).says("not valid JSON");
    assert_eq!(gate.letters(1).await[0]["body"], str::from_utf8(&broken("r", 2).body).unwrap());
    let mended = r#"{"flow_id": "f", "run_id": "r", "seq": 2}"#;
    gate.cli_with("dlq replay 1 --body - --dry-run", mended).await.expect(0).says("forwarded");
    assert!(gate.output().await.is_empty());
    gate.cli_with("dlq replay 1 --body -", mended).await.expect(0).says("forwarded");
    assert_eq!(keys(&gate.output().await), ["flow.record", "flow.completed"]);
    gate.cli("dlq replay 1").await.expect(3).says("gone");
}

#[tokio::test]
async fn a_replay_is_judged_by_the_workers_rules() {
    let mut gate = Rig::with(&[("FLOWS__IGNORE", r#"["/at"]"#)]).await;
    gate.env.remove("FLOWS__IGNORE");
    let misrouted = record("r", "a", json!({"at": 2})).under_key("flow.recrod");
    gate.pass([record("r", "a", json!({"at": 1})), misrouted]).await;
    assert_has(
        &gate.letters(1).await[0],
        json!({"reason": "unknown_route", "routing_key": "flow.recrod"}),
    );
    assert_has(
        &gate.json("dlq replay 1 --routing-key flow.record").await[0],
        json!({"outcome": "duplicate", "reason": "same_slot"}),
    );
}

#[tokio::test]
async fn what_nobody_was_bound_for_is_kept_and_replays_once_from_two_terminals() {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.send_all([
        command("a", "restart"),
        command("a", "restart"),
        expect("child", json!({"records": 0})).under("r"),
    ])
    .await;
    gate.send_all([numbered("r", 1..=100), vec![expect("r", json!({"records": 100}))]].concat())
        .await;
    assert!(gate.letters(102).await.iter().all(|letter| letter["reason"] == "unroutable"));
    gate.cli("tail").await.expect(1).says("--force");
    gate.bind_sink().await;
    let (first, second) =
        tokio::join!(gate.json("dlq replay --reason unroutable"), gate.json("dlq replay --all"));
    assert_eq!(
        [first, second].concat().iter().filter(|fate| fate["outcome"] == "forwarded").count(),
        102
    );
    let mut out = gate.output().await;
    assert_eq!(out.len(), 102);
    out.retain(|message| message.key != "command.request");
    assert_eq!(out[100].key, "flow.completed");
    assert_eq!(
        gate.count(&format!("audit WHERE item = '{}'", out[0].id())).await,
        1,
        "it keeps its id"
    );
}

#[tokio::test]
async fn a_rejected_message_is_replayed_to_its_queue_only() {
    let gate = Rig::start().await;
    let other = gate.name("other");
    let arguments = table(
        json!({"x-dead-letter-exchange": gate.name("dead"), "x-dead-letter-routing-key": "failed"}),
    );
    gate.amqp.queue(&other, arguments, &gate.name("out"), "flow.page.#").await;
    let sent =
        gate.pass([Message { key: "flow.page.eu".to_owned(), ..page("r", 1) }]).await.remove(0);
    gate.amqp.reject_one(&other).await;
    assert_has(
        &gate.letters(1).await[0],
        json!({"reason": "rejected", "queue": other, "routing_key": "flow.page.eu"}),
    );
    gate.json("dlq replay 1").await;
    gate.amqp.reject_one(&other).await;
    let again = gate.letters(1).await.remove(0);
    assert_has(
        &again,
        json!({"id": 2, "routing_key": "flow.page.eu", "properties": {"headers": {"x-flowgate-id": sent.id()}}}),
    );
    assert!(gate.output().await.is_empty());
    gate.amqp.delete(&other).await;
    gate.cli("dlq replay 2").await.expect(4).says("no longer exists");
}

#[tokio::test]
async fn only_the_message_that_postgres_refuses_is_failed() {
    let gate = Rig::start().await;
    let seqs_of_row = "int4range(get_byte(slot, 10), get_byte(slot, 10) + coalesce(cardinality(following), 0), '[]')";
    gate.sql(&format!("ALTER TABLE slots ADD CONSTRAINT picky CHECK (length(slot) <> 11 OR NOT {seqs_of_row} @> 13)")).await;
    assert_eq!(gate.pass(numbered("r", 1..=40)).await.len(), 39, "all but seq 13");
    assert_has(&gate.letters(1).await[0], json!({"reason": "failed"}));
    gate.sql("ALTER TABLE slots DROP CONSTRAINT picky").await;
    gate.json("dlq replay --reason failed").await;
    assert_eq!(field(&gate.output().await, "seq"), [13]);
}

#[tokio::test]
async fn filters_narrow_a_discard_which_is_audited() {
    let gate = Rig::start().await;
    gate.pass([broken("a", 1), broken("b", 1), broken("b", 2), Message::raw("flow.record", "")])
        .await;
    gate.sql("UPDATE dead_letters SET at = at - interval '2 hours' WHERE id = 2").await;
    gate.cli("dlq discard").await.expect(2).says("say which");
    assert_eq!(gate.json("dlq discard --all --dry-run").await.len(), 4);
    assert_has(
        &gate.json("dlq discard --flow f --run b --since 1h").await[0],
        json!({"id": 3, "outcome": "discarded"}),
    );
    assert_eq!(
        Vec::from_iter(gate.json("dlq list").await.iter().map(|letter| &letter["id"])),
        [4, 2, 1]
    );
    assert_eq!(
        gate.audited("run_id = 'b' AND detail LIKE 'dead letter 3 %'").await,
        ["discarded operator"]
    );
    gate.cli("dlq show 3").await.expect(3);
}

#[tokio::test]
async fn a_nul_in_the_note_of_a_death_does_not_block_the_dead_queue() {
    let gate = Rig::start().await;
    let death = json!({"queue": "q\0", "reason": "rejected", "routing-keys": ["k\0"]});
    let noted = BasicProperties::default().with_headers(table(json!({"x-death": [death]})));
    gate.amqp.publish(&gate.name("dead"), &[page("r", 1).with(noted), page("r", 2)]).await;
    until("both letters", async || gate.count("dead_letters").await == 2).await;
    let stored = gate
        .texts("SELECT queue || ' ' || routing_key FROM dead_letters WHERE queue IS NOT NULL")
        .await;
    assert_eq!(stored, [r"q\0 k\0"]);
}

#[tokio::test]
async fn an_edit_of_an_unroutable_letter_neither_loses_it_nor_sends_what_is_not_json() {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.send(record("r", "a", json!({"expected": {"records": 1}}))).await;
    gate.letters(2).await;
    for id in [1, 2] {
        gate.cli_with(&format!("dlq replay {id} --body -"), "{")
            .await
            .expect(4)
            .says("not valid JSON");
    }
    for key in ["flow.records.us", ""] {
        gate.cli(&format!("dlq replay 1 --routing-key={key}"))
            .await
            .expect(4)
            .says("no message with this routing key");
    }
    assert_has(
        &gate.letters(2).await[0],
        json!({"id": 1, "reason": "unroutable", "routing_key": "flow.record"}),
    );
}
