//! Flows lanes, and runs whose messages go through several.

use serde_json::json;

use crate::faults::workers::kill_at_random_in;
use crate::rig::*;

const LANES: Settings<'_> =
    &[("LANES", r#"{ backfill = { kind = "flows" }, bulk = { kind = "flows", partitions = 3 } }"#)];

fn with_suffix(message: Message, suffix: impl std::fmt::Display) -> Message {
    let key = format!("{}.{suffix}", message.key);
    message.under_key(&key)
}

#[tokio::test]
async fn a_small_run_does_not_wait_behind_a_backfill_in_another_lane() {
    let gate = Rig::idle(LANES).await;
    gate.send_to("backfill", numbered("big", 1..=40_000)).await;
    gate.send_all(
        numbered("small", 1..=20).into_iter().chain([expect("small", json!({"records": 20}))]),
    )
    .await;
    gate.add_worker().await;
    let before = gate.through("flow.completed").await;
    assert!(before.len() < 20_000, "{} came first", before.len());
}

#[tokio::test]
async fn a_whole_run_can_share_a_suffix_in_any_flows_lane() {
    let gate = Rig::with(LANES).await;
    for lane in ["", "backfill", "bulk"] {
        let run = [
            record(lane, "a", json!({"lane": lane})),
            job(lane, "j", "ok"),
            expect(lane, json!({"records": 1, "jobs": 1})),
            finished(lane),
        ];
        let run = run.map(|message| {
            with_suffix(message.and(json!({"run_id": format!("in {lane}")})), "eu.1")
        });
        match lane {
            "" => gate.send_all(run).await,
            lane => gate.send_to(lane, run).await,
        }
        assert_eq!(
            keys(&gate.through("flow.cleaned").await),
            ["flow.record.eu.1", "flow.completed", "flow.cleaned"]
        );
    }
    gate.send_to("bulk", [command("a", "restart")]).await;
    assert_has(&gate.letters(1).await[0], json!({"reason": "unknown_route"}));
}

#[tokio::test]
async fn a_run_over_several_lanes_completes_once_and_last_under_kills() {
    const SIZE: u32 = 120;
    let gate = Rig::idle(LANES).await;
    let (mut runs, is_over) = (0, std::cell::Cell::new(false));
    let publish = async {
        while !is_over.get() {
            let run = runs.to_string();
            let spread = numbered(&run, 41..=SIZE)
                .into_iter()
                .zip(0..)
                .map(|(record, n)| with_suffix(record, n));
            tokio::join!(
                gate.send_to("bulk", spread),
                gate.send_to("backfill", numbered(&run, 21..=40)),
                gate.send_all(
                    numbered(&run, 1..=20)
                        .into_iter()
                        .chain([expect(&run, json!({"records": SIZE}))])
                ),
            );
            runs += 1;
            pause(100).await;
        }
    };
    tokio::join!(publish, async {
        kill_at_random_in(&gate, "bulk.1", if cfg!(debug_assertions) { 5 } else { 100 }, 2).await;
        is_over.set(true);
    });

    let (mut seen, mut ids, mut completed) = (vec![0; runs], std::collections::HashSet::new(), 0);
    let may_repeat = gate.amqp.is_older_than_4().await;
    while completed < runs {
        let message = gate.next_within(PATIENCE).await.expect("more of the runs");
        if !ids.insert(message.id()) {
            assert!(may_repeat, "{} came twice", message.json());
            continue;
        }
        let run: usize = message.json()["run_id"].as_str().unwrap().parse().unwrap();
        if message.key == "flow.completed" {
            assert_eq!(seen[run], SIZE, "run {run}");
            completed += 1;
        }
        seen[run] += 1;
    }
    assert!(may_repeat || gate.output().await.is_empty());
}

#[tokio::test]
async fn an_event_waits_for_what_another_lane_has_parked_and_holds_up_no_other_run() {
    let gate = Rig::with(LANES).await;
    gate.delete_sink().await;
    gate.bind_limited("other", "flow.record.slow", 1).await;
    gate.amqp.queue(&gate.name("sink"), table(json!({})), &gate.name("out"), "*.completed").await;
    let slow =
        numbered("child", 1..=3).into_iter().map(|record| with_suffix(record.under("top"), "slow"));
    gate.send_to("backfill", slow).await;
    until("parking", async || gate.count("parked").await == 2).await;
    gate.send_to(
        "bulk",
        [expect("child", json!({"records": 3})), expect("top", json!({"subflows": 1}))],
    )
    .await;
    until("the events", async || gate.count("waiting_events").await == 2).await;
    gate.send_all([expect("free", json!({"records": 0}))]).await;
    assert_eq!(field(&gate.through("flow.completed").await, "run_id"), ["free"]);

    gate.amqp.read(&gate.name("other")).await.take(3).await;
    assert_eq!(field(&gate.through("flow.completed").await, "run_id"), ["child", "top"]);
}

#[tokio::test]
async fn a_cleanup_waits_for_the_backlog_of_the_slowest_lane() {
    let gate = Rig::idle(&[LANES[0], ("FLOWS__FINISH_GRACE", "1ms")]).await;
    gate.send_to("backfill", numbered("other", 1..=10_000).into_iter().chain(numbered("r", [1])))
        .await;
    gate.send(finished("r")).await;
    gate.add_worker().await;
    assert_has(&gate.event("flow.completed").await, json!({"run_id": "r", "records": {"seen": 1}}));
    assert_eq!(gate.count("dead_letters").await, 0);
}

#[tokio::test]
async fn publish_sends_a_flow_to_one_partition_of_the_shipped_lane() {
    let gate = Rig::bare(&[]);
    let worker = gate.spawn(&[("CONFIG", "k8s/base/flowgate.toml")]);
    worker.ready().await;
    gate.bind_sink().await;
    for flow in 0..6 {
        gate.cli_with(&format!("publish --lane bulk --flow f{flow}"), "{}\n{}\n").await.expect(0);
        let output = gate.through("flow.completed").await;
        assert_eq!(keys(&output), ["flow.record", "flow.record", "flow.completed"]);
        assert_eq!(output[0].header("x-flowgate-partition"), None);
    }
    assert_eq!(gate.count("runs WHERE jsonb_array_length(tally->'lanes') = 1").await, 6);
    assert!(gate.count("lanes WHERE name LIKE 'bulk.%' AND written > 0").await > 1);
    gate.cli_with("publish --lane bluk --flow f", "{}")
        .await
        .expect(2)
        .says("lanes.bluk is not set");
}
