//! The two rules for records and pages.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn a_repeat_within_a_numbered_slot_is_dropped_and_an_update_passes() {
    let gate = Rig::start().await;
    let prices = [5, 5, 6, 5, 6].map(|price| record("r", "sku", json!({"seq": 1, "price": price})));
    assert_eq!(field(&gate.pass(prices.clone()).await, "price"), [5, 6]);
    let (new, repeat) = ("forwarded new", "duplicate same_slot");
    assert_eq!(
        gate.audited("subject = 'sku'").await,
        [new, repeat, "forwarded update", repeat, repeat]
    );
    // Once with Redis's marks, and once from PostgreSQL alone.
    assert!(gate.pass(prices.clone()).await.is_empty());
    gate.redis_keys().iter().for_each(|key| gate.redis(&["DEL", key]));
    assert!(gate.pass(prices).await.is_empty());
}

#[tokio::test]
async fn key_order_spacing_and_escapes_do_not_matter_but_every_digit_does() {
    let gate = Rig::start().await;
    let bodies = [
        r#"{"flow_id":33,"a":{"x":"é","y":12345678901234567890123}}"#,
        "\u{feff}{ \"a\": {\"y\": 12345678901234567890123,\r\n \"x\": \"\\u00e9\"}, \"flow_id\": \"33\", \"run_id\": null }\r\n",
        r#"{"flow_id":33,"a":{"x":"é","y":12345678901234567890124}}"#,
    ];
    let out = gate.pass(bodies.map(|body| Message::raw("flow.record", body))).await;
    assert_eq!(
        Vec::from_iter(out.iter().map(|message| &message.body[..])),
        [bodies[0].as_bytes(), bodies[2].as_bytes()]
    );
    assert_eq!(gate.count("runs WHERE flow_id = '33' AND run_id = 'default'").await, 1);
}

#[tokio::test]
async fn a_slot_is_its_seq_else_its_id_else_its_content() {
    let gate = Rig::start().await;
    let nameless = |n: u32| record("r", "", json!({"n": n}));
    let mut messages = numbered("r", [1, 2, 1]);
    messages.extend([
        record("r", "1", json!({})),
        record("r", "a", json!({})),
        record("r", "A", json!({})),
    ]);
    messages.extend([
        nameless(1),
        nameless(2),
        nameless(1),
        page("r", 1),
        page("r", "1"),
        page("r", "cursor"),
    ]);
    assert_eq!(gate.pass(messages).await.len(), 9);
    let counts =
        json!({"records": {"seen": 7, "duplicates": 2}, "pages": {"seen": 2, "duplicates": 1}});
    assert_has(&gate.json("runs show f r").await[0], counts);
}

#[tokio::test]
async fn an_unchanged_record_is_dropped_yet_counted_in_the_next_run() {
    let gate = Rig::start().await;
    let run = |name, price: u32| {
        [
            record(name, "same", json!({})),
            record(name, "moving", json!({"price": price})),
            expect(name, json!({"records": 2})),
        ]
    };
    gate.pass(run("monday", 5)).await;
    let out = gate.pass(run("tuesday", 6)).await;
    assert_eq!(keys(&out), ["flow.record", "flow.completed"]);
    assert_has(&out[1].json(), json!({"records": {"seen": 2, "forwarded": 1, "duplicates": 1}}));
    assert_eq!(gate.pass(run("wednesday", 5)).await[0].json()["price"], 5);
    assert_eq!(
        gate.audited("subject = 'same'").await,
        ["forwarded new", "duplicate unchanged", "duplicate unchanged"]
    );
}

#[tokio::test]
async fn memory_spans_slots_but_not_flows_kinds_or_subflows() {
    let gate = Rig::start().await;
    let line = |run, seq: u32| record(run, "1", json!({"seq": seq}));
    let out = gate
        .pass([
            line("r", 1),
            line("r", 2),
            line("r", 3).and(json!({"flow_id": "other"})),
            page("r", 1).and(json!({"seq": 4})),
            line("order-1", 5).under("r"),
            line("order-2", 6).under("r"),
            page("next", 1).and(json!({"seq": 7})),
        ])
        .await;
    assert_eq!(field(&out, "seq"), [1, 3, 4, 5, 6]);
}

#[tokio::test]
async fn memory_lasts_from_the_forward_and_not_from_the_last_duplicate() {
    let gate = Rig::start().await;
    for (run, passes) in [("day-0", 1), ("day-4", 0), ("day-8", 1)] {
        assert_eq!(gate.pass([record(run, "a", json!({}))]).await.len(), passes, "{run}");
        gate.sql("UPDATE memory SET at = at - interval '4 days', expires_at = expires_at - interval '4 days'").await;
    }
}

#[tokio::test]
async fn id_ignore_and_memory_are_set_globally_and_per_flow() {
    let per_flow = r#"{forgetful = {memory = "0s"}, once = {id = [], ignore = [""]}}"#;
    let settings = [
        ("FLOWS__ID", r#"["/sku", "/warehouse"]"#),
        ("FLOWS__IGNORE", "['/fetched_at', ]"),
        ("FLOWS__PER_FLOW", per_flow),
    ];
    let gate = Rig::with(&settings).await;
    for (flow, second, passes) in [
        ("f", json!({"fetched_at": 2}), 1),
        ("moved", json!({"warehouse": "south"}), 2),
        ("changed", json!({"stock": 2}), 2),
        ("forgetful", json!({}), 2),
        ("once", json!({"stock": 2}), 1),
    ] {
        let first = record(
            "one",
            "id",
            json!({"flow_id": flow, "sku": "a", "warehouse": "north", "stock": 1, "fetched_at": 1}),
        );
        let second = first.clone().and(json!({"run_id": "two"})).and(second);
        assert_eq!(gate.pass([first, second]).await.len(), passes, "{flow}");
    }
    assert_eq!(gate.count("audit WHERE flow_id = 'f' AND subject = 'a,north'").await, 2);
}

#[tokio::test]
async fn twins_through_two_workers_pass_once() {
    let gate = Rig::start().await;
    gate.add_worker().await;
    // The broker deals neighbours to different consumers.
    gate.send_all(numbered("r", (1..=1000).flat_map(|seq| [seq, seq]))).await;
    until("every twin to be audited", async || gate.count("audit").await == 2000).await;
    gate.send(expect("r", json!({"records": 1000}))).await;
    let out = gate.through("flow.completed").await;
    assert_eq!(out.len(), 1001);
    assert_has(
        &out[1000].json(),
        json!({"records": {"seen": 1000, "forwarded": 1000, "duplicates": 1000}}),
    );
}

#[tokio::test]
async fn marks_in_redis_mean_nothing_to_a_fresh_or_restored_database() {
    let gate = Rig::start().await;
    assert_eq!(gate.pass(numbered("r", 1..=3)).await.len(), 3);
    gate.stop_workers().await;
    gate.sql("DELETE FROM slots").await;
    gate.cli("migrate --after-restore").await.expect(0);
    gate.add_worker().await;
    assert_eq!(gate.pass(numbered("r", 1..=3)).await.len(), 3);
    gate.stop_workers().await;
    gate.sql(&format!("DROP SCHEMA {} CASCADE", gate.ns)).await;
    gate.add_worker().await;
    assert_eq!(gate.pass(numbered("r", 1..=3)).await.len(), 3);
}

#[tokio::test]
async fn a_star_matches_every_element_in_a_pointer_and_any_text_in_a_flows_name() {
    let per_flow = r#"{"*:orders" = {ignore = ["/items/*/fetched_at"]}}"#;
    let gate = Rig::with(&[("FLOWS__PER_FLOW", per_flow)]).await;
    for (flow, passes) in [("acme:orders", 1), ("acme:stock", 2)] {
        let fetched = |at: u32| {
            let items = json!([{"sku": "a", "fetched_at": at}, {"sku": "b", "fetched_at": at}]);
            page(&at.to_string(), 1).and(json!({"flow_id": flow, "items": items}))
        };
        assert_eq!(gate.pass([fetched(1), fetched(2)]).await.len(), passes, "{flow}");
    }
    for idle in
        [r#"flows.id=["/items/*/sku"]"#, r#"flows.ignore=["/fetched_*"]"#, "flows.version=/*"]
    {
        gate.cli(&format!("runs list --set {idle}")).await.expect(2).says("*");
    }
}

#[tokio::test]
async fn subflow_memory_applies_rule_2_to_subflows() {
    let gate = Rig::with(&[("FLOWS__PER_FLOW", "{unique = {subflow_memory = true}}")]).await;
    for (flow, passes) in [("unique", 1), ("lines", 2)] {
        let line = |run| record(run, "1", json!({"flow_id": flow})).under("parent");
        assert_eq!(gate.pass([line("first"), line("second")]).await.len(), passes, "{flow}");
    }
}

#[tokio::test]
async fn whole_numbers_count_however_they_are_written_over_amqp_and_in_publish() {
    let gate = Rig::start().await;
    let first = r#"{"flow_id":"f","run_id":1.0,"record_id":1790.0}"#;
    let again = r#"{"flow_id":"f","run_id":1,"record_id":1.79e3,"expected":{"records":"1"}}"#;
    gate.send(Message::raw("flow.record", first)).await;
    gate.cli_with("publish --as-is", again).await.expect(0);
    let out = gate.output().await;
    assert_eq!(keys(&out), ["flow.record", "flow.completed"]);
    assert_has(&out[1].json(), json!({"run_id": "1", "records": {"seen": 1, "duplicates": 1}}));
    assert_eq!(gate.count("audit WHERE subject = '1790'").await, 2);
}

#[tokio::test]
async fn a_gzip_body_is_judged_unpacked_and_forwarded_as_it_came() {
    let gate = Rig::start().await;
    let plain = record("r", "a", json!({"price": 5}));
    let (packed, bomb) =
        (plain.clone().gzipped(), plain.clone().and(json!({"pad": " ".repeat(9 << 20)})).gzipped());
    let out = gate.pass([packed.clone(), plain, bomb]).await;
    assert_eq!((out.len(), &out[0].body), (1, &packed.body));
    assert_eq!(out[0].properties.content_encoding(), packed.properties.content_encoding());
    assert_has(&gate.letters(1).await[0], json!({"reason": "too_large"}));
}

#[tokio::test]
async fn workers_with_different_settings_judge_alike_and_doctor_names_the_difference() {
    let gate = Rig::with(&[("FLOWS__IGNORE", "['/a']")]).await;
    let other = gate.spawn(&[("FLOWS__IGNORE", "['/b']")]);
    other.ready().await;
    let nightly = |nights: std::ops::Range<u32>| {
        nights.map(|night| record(&night.to_string(), "same", json!({"a": 1, "b": 2})))
    };
    assert_eq!(gate.pass(nightly(0..6)).await.len(), 1);
    gate.cli("doctor").await.says("flows.ignore is");
    gate.stop_workers().await;
    assert!(gate.pass(nightly(6..12)).await.len() <= 1);
}
