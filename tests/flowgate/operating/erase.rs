//! `erase`.

use serde_json::json;

use crate::rig::*;

/// The tables in which a text appears, as text or as bytes.
async fn tables_with(gate: &Rig, text: &str) -> Vec<String> {
    let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    let mut found = Vec::new();
    for table in gate
        .texts(
            "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1",
        )
        .await
    {
        if gate.count(&format!("{table} AS one WHERE one::text ~ '{text}|{hex}'")).await > 0 {
            found.push(table);
        }
    }
    found
}

#[tokio::test]
async fn an_erased_id_is_in_no_table_and_its_run_still_counts_it_once() {
    let gate = Rig::with(&[("LANES__ORDERS__KIND", "plain")]).await;
    gate.bind_sink_to("orders").await;
    let restart = |agent: &str, id: &str| command(agent, "restart").and(json!({"command_id": id}));
    gate.pass([
        record("r", "jane", json!({})),
        record("r", "jane", json!({})),
        record("r", "other", json!({})),
        record("s", "jane", json!({"flow_id": "g", "seq": 1})),
        job("r", "jane", "ok"),
        expect("r", json!({"records": 3})),
        Message::raw("flow.record", r#"{"flow_id": "f", "record_id": "jane",}"#),
        Message::raw("flow.record", r#"{"flow_id": "f", "record_id": "other",}"#),
        restart("kiosk", "wipe"),
        restart("kiosk", "second"),
        status("wipe", "completed"),
        restart("laptop", "third"),
        restart("laptop", "fourth"),
    ])
    .await;
    gate.pass_through("orders", [identified("order", "jane", "")]).await;
    gate.delete_sink().await;
    gate.bind_limited("other", "flow.record.full", 0).await;
    gate.send_all(
        ["jane", "kept"].map(|id| record("t", id, json!({"n": 1})).under_key("flow.record.full")),
    )
    .await;
    until("both to be parked", async || {
        gate.count("parked").await == 2 && gate.count("outbox").await == 0
    })
    .await;

    let would = gate.json("erase --id jane --dry-run").await;
    assert_eq!(
        tables_with(&gate, "jane").await,
        ["audit_rows", "audit_rows_1", "dead_letters", "memory", "parked", "slots"]
    );
    assert_eq!(gate.json("erase --id jane --yes").await, would);
    for id in ["wipe", "laptop"] {
        assert_ne!(tables_with(&gate, id).await, [""; 0]);
        gate.json(&format!("erase --id {id} --yes")).await;
    }
    for id in ["jane", "wipe", "laptop"] {
        assert_eq!(tables_with(&gate, id).await, [""; 0], "{id}");
    }
    assert_eq!([gate.count("dead_letters").await, gate.count("parked").await], [1, 1]);
    assert_has(
        &gate.json("stats").await[0]["by_agent"][0],
        json!({"name": "(erased)", "duplicates": 1}),
    );

    gate.bind_sink().await;
    let again =
        [record("r", "jane", json!({})), record("r", "jane", json!({})), job("r", "jane", "ok")];
    let out = gate.pass(again).await;
    assert_eq!(out.iter().filter(|message| message.key == "flow.record").count(), 1);
    assert_has(
        &gate.json("runs show f r").await[0],
        json!({"state": "open", "records": {"seen": 2}, "jobs": {"ok": 1}}),
    );
}

#[tokio::test]
async fn erase_says_what_it_leaves() {
    let gate = Rig::start().await;
    let broken = |id: &str| record("r", id, json!({"seq": 0.5, "friend": "jane"}));
    gate.pass([broken("jane"), broken("joe")]).await;
    gate.stop_workers().await;
    gate.cli_with("dlq replay 1 --body -", r#"{"flow_id": "f", "record_id": "jane"}"#)
        .await
        .expect(0)
        .says("queued");
    let erased =
        gate.cli("erase --id jane --yes --json").await.expect(4).says("The outbox has 1 message");
    assert_has(&erased.lines()[0], json!({"in_outbox": 1, "mentioned_in_letters": [2]}));
}
