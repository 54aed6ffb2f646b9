//! Changes back, routing keys and versions: the consumer ends where the producer did.

use std::collections::HashSet;

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn a_change_back_passes_under_a_new_id_and_its_slot_counts_once() {
    let gate = Rig::start().await;
    let states =
        ["passed", "passed", "failed", "passed", "failed"].map(|state| json!({"state": state}));
    let records = states.clone().map(|state| record("whole", "test", state));
    let pages = states.map(|state| page("single", 1).and(state));
    let mut out = gate.pass(records).await;
    for message in pages {
        out.extend(gate.pass([message]).await);
    }
    assert_eq!(field(&out, "state"), ["passed", "failed"].repeat(4));
    assert_eq!(out.iter().map(Message::id).collect::<HashSet<_>>().len(), 8);
    let counts = json!({"seen": 1, "forwarded": 4, "duplicates": 1});
    assert_has(&gate.json("runs show f whole").await[0]["records"], counts.clone());
    assert_has(&gate.json("runs show f single").await[0]["pages"], counts);
}

#[tokio::test]
async fn a_mark_that_redis_kept_from_before_a_change_drops_nothing() {
    let gate = Rig::start().await;
    let order = |state| record("r", "order", json!({"state": state}));
    gate.pass([order("open")]).await;
    let [key] = &gate.redis_keys()[..] else { panic!("one slot has one key") };
    gate.redis::<()>(&["COPY", key, &format!("{key}.kept")]);
    gate.pass([order("paid")]).await;
    gate.redis::<()>(&["RENAME", &format!("{key}.kept"), key]);
    assert_eq!(field(&gate.pass([order("open")]).await, "state"), ["open"]);
}

#[tokio::test]
async fn the_routing_key_is_part_of_the_content() {
    let gate = Rig::start().await;
    let [created, deleted] = ["flow.record.product.created", "flow.record.product.deleted"];
    for (flow, id, second_run) in
        [("one-run", "7", "r"), ("two-runs", "7", "next"), ("no-id", "", "r")]
    {
        let product = |run, key| record(run, id, json!({"flow_id": flow})).under_key(key);
        let sent =
            [product("r", created), product(second_run, deleted), product(second_run, deleted)];
        let out = gate.pass(sent).await;
        assert_eq!(keys(&out), [created, deleted], "{flow}");
        assert_ne!(out[0].id(), out[1].id());
    }
}

#[tokio::test]
async fn an_older_version_is_stale_within_and_across_runs_and_the_audit_says_against_what() {
    let gate = Rig::with(&[("FLOWS__VERSION", "/created")]).await;
    let event = |run, created: u32| record(run, "sub", json!({"created": created}));
    let out =
        gate.pass([event("r", 1001), event("r", 1000), event("r", 1001), event("next", 999)]).await;
    assert_eq!(field(&out, "created"), [1001]);
    assert_eq!(
        gate.audited("subject = 'sub'").await,
        ["forwarded new", "duplicate stale", "duplicate same_slot", "duplicate stale"]
    );
    let rows = gate.json("audit --flow f --id sub").await;
    let stale = rows.iter().find(|row| row["run_id"] == "next").unwrap();
    assert_eq!(stale["against"], out[0].id());
    assert!(stale["detail"].as_str().unwrap().contains("1001"), "{stale}");
    assert_has(&gate.json("runs show f next").await[0], json!({"records": {"seen": 1}}));

    let unversioned = record("next", "sub", json!({"state": "gone"}));
    let mistyped = record("next", "sub", json!({"created": "today"}));
    assert_eq!(field(&gate.pass([unversioned, mistyped]).await, "state"), ["gone"]);
    let letter = gate.letters(1).await.remove(0).to_string();
    assert!(["invalid", "/created", "today"].iter().all(|word| letter.contains(word)), "{letter}");
}
