//! Every list can be read to its end.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::rig::*;

/// Follows the API's `Link` headers.
async fn every_row(gate: &Rig, path: &str, query: &str) -> Vec<Value> {
    let (mut rows, mut next) = (Vec::new(), Some(format!("?{query}")));
    while let Some(query) = next {
        let answer = http()
            .get(gate.worker().url(&format!("/api/{path}{query}")).await)
            .send()
            .await
            .unwrap();
        let link = answer.headers().get("link").map(|link| link.to_str().unwrap());
        next = link.map(|link| link.split(['<', '>']).nth(1).unwrap().to_owned());
        rows.extend(answer.json::<Vec<Value>>().await.unwrap());
    }
    rows
}

#[tokio::test]
async fn the_101st_of_anything_is_within_reach() {
    let gate = Rig::start().await;
    let each = |n: u32| {
        let run = format!("run-{n}");
        [
            expect(&run, json!({"records": 1})),
            finished(run),
            expect(&format!("child-{n}"), json!({"records": 1})).under("gaps"),
            command(&format!("agent-{n}"), "restart"),
            Message::raw("flow.page", n.to_string()),
            numbered("gaps", [2 * n]).remove(0),
        ]
    };
    gate.send_all((1..=105).flat_map(each)).await;
    let counts = async || {
        [gate.count("cleanups WHERE started_at IS NOT NULL").await, gate.count("commands").await]
    };
    until("everything", async || counts().await == [105; 2]).await;

    for (path, query, words, count) in [
        ("runs", "", "runs list", 106),
        ("runs", "subflows=true", "runs list --subflows", 211),
        (
            "runs",
            "parent_flow=f&parent_run=gaps",
            "runs list --parent-flow f --parent-run gaps",
            105,
        ),
        ("run/gaps", "flow_id=f&run_id=gaps", "runs gaps f gaps", 105),
        ("commands", "", "commands list", 105),
        ("cleanups", "", "cleanups", 105),
        ("dead-letters", "", "dlq list", 105),
        ("audit", "flow=f", "audit --flow f", 420),
    ] {
        let rows = every_row(&gate, path, query).await;
        assert_eq!(
            HashSet::<_>::from_iter(rows.iter().map(Value::to_string)).len(),
            count,
            "{words}"
        );
        let page =
            gate.cli(&format!("{words} --limit 2 --offset 100 --json")).await.says("--offset 102");
        assert_eq!(page.lines(), rows[100..102], "{words}");
        assert!(
            gate.cli(&format!("{words} --limit {count}")).await.expect(0).err.is_empty(),
            "{words}"
        );
        assert!(
            gate.worker().get(&format!("/{path}?{query}")).await.1.contains("rel=\"next\""),
            "{path}"
        );
    }
    let run_page = gate.worker().get("/run?flow_id=f&run_id=gaps").await.1;
    assert!(run_page.contains("All gaps") && run_page.contains("There are more"));
    gate.cli("cleanups").await.says("to complete: 1 record missing");
    assert!(gate.worker().get("/cleanups").await.1.contains("to complete: 1 record missing"));
}

#[tokio::test]
async fn a_duplicate_names_its_original_behind_many_updates() {
    let gate = Rig::start().await;
    let version = |n: u32| record("r", "hot", json!({"seq": 1, "n": n}));
    gate.pass((0..3000).chain(0..50).map(version)).await;
    let rows = gate.json("audit --id hot --limit 0").await;
    for (duplicate, original) in rows[..50].iter().zip(&rows[3000..]) {
        assert_eq!(duplicate["duplicate_of"]["id"], original["id"]);
    }
    assert_eq!(rows.len(), 3050);
}
