//! Lanes that come into the settings, leave them, or cannot be made.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn bad_lanes_are_refused_by_name() {
    let gate = Rig::bare(&[]);
    for (lanes, words) in [
        (r#"{ flows = { kind = "flows" } }"#, "lanes.flows: that name is built in"),
        (r#"{ "a b" = { kind = "plain" } }"#, "letters, digits"),
        (r#"{ a = { kind = "commands" } }"#, "lanes.a.kind"),
        (r#"{ a = { partitions = 2 } }"#, "kind"),
        (r#"{ a = { kind = "plain", partitions = 65 } }"#, "from 1 to 64"),
        (r#"{ a = { kind = "plain", id = ["ce-id"] } }"#, "header:NAME"),
        (r#"{ a = { kind = "plain", id = [] } }"#, "id is empty"),
        (r#"{ a = { kind = "plain", partition_by = "/id" } }"#, "neither routing_key"),
        (r#"{ a = { kind = "flows", window = "1h" } }"#, "only a plain lane"),
    ] {
        Ran::of(gate.command(&[("LANES", lanes)]), ["lanes"], "").await.expect(2).says(words);
    }
}

#[tokio::test]
async fn a_lane_that_leaves_the_settings_is_reported_until_it_is_emptied_and_removed() {
    let lanes = [("LANES", r#"{ old = { kind = "flows", partitions = 2 } }"#)];
    let gate = Rig::bare(&[]);
    let with_lane = gate.spawn(&lanes);
    with_lane.ready().await;
    gate.bind_sink().await;
    gate.cli("lanes remove old --yes").await.expect(2).says("out of the settings");
    with_lane.terminate().await;
    gate.send_to("old", numbered("r", 1..=3)).await;

    let without = gate.add_worker().await;
    let report = "lane old is in no worker's settings, and has 3 messages";
    until(report, async || gate.cli("doctor").await.out.contains(report)).await;
    gate.cli("doctor").await.expect(1);
    assert!(without.get("/").await.1.contains("Lane old: "));
    gate.cli("lanes remove old --yes").await.expect(2).says("has 3 messages");
    // It holds back no cleanup either.
    gate.send_all([expect("other", json!({"records": 0})), finished("other")]).await;
    gate.event("flow.cleaned").await;

    let as_plain = gate.spawn(&[("LANES", r#"{ old = { kind = "plain" } }"#)]);
    assert_eq!(as_plain.exit_code().await, Some(1));
    let with_lane = gate.spawn(&lanes);
    for seq in 1..=3 {
        assert_eq!(gate.event("flow.record").await["seq"], seq);
    }
    with_lane.terminate().await;
    gate.stop_workers().await;
    gate.add_worker().await;
    gate.cli("doctor").await.expect(0).says("lanes remove old");
    gate.cli("lanes remove old").await.expect(1).says("nothing was changed");
    gate.cli("lanes remove old --yes").await.expect(0);
    assert!(
        gate.queues_named("lane.").await.is_empty()
            && !gate.amqp.has_exchange(&gate.name("in.old")).await
    );
    assert_eq!(gate.json("lanes").await.len(), 2);
}

#[tokio::test]
async fn a_missing_plugin_is_named_and_stops_no_other_lane() {
    let servers = Servers::new();
    servers.configure("plugins", "[rabbitmq_management].");
    servers.start(&["rabbitmq"]).await;
    let lanes = r#"{ split = { kind = "plain", partitions = 2 }, whole = { kind = "plain" } }"#;
    let gate = Rig::with(&[("AMQP_URL", &servers.url("AMQP")), ("LANES", lanes)]).await;
    gate.cli("doctor")
        .await
        .expect(1)
        .says("rabbitmq-plugins enable rabbitmq_consistent_hash_exchange");
    gate.bind_sink_to("whole").await;
    assert_eq!(gate.pass_through("whole", [identified("k", "a", "")]).await.len(), 1);
    assert_eq!(gate.worker().get("/readyz").await.0, 200);
}
