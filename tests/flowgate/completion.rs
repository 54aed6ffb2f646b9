//! `flow.completed`, jobs, subflows and stalls.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn the_total_may_come_first_last_or_on_a_duplicate() {
    let gate = Rig::start().await;
    let total = json!({"records": 2, "pages": 1});
    for (run, at) in [("first", 0), ("between", 2), ("last", 4), ("on-a-duplicate", 5)] {
        let mut messages = numbered(run, [1, 1, 2]);
        messages.push(page(run, run));
        match at {
            5 => messages[1] = messages[1].clone().and(json!({"expected": total})),
            at => messages.insert(at, expect(run, total.clone())),
        }
        let out = gate.pass(messages).await;
        assert_eq!(
            keys(&out),
            ["flow.record", "flow.record", "flow.page", "flow.completed"],
            "{run}"
        );
        let event = out[3].json();
        assert_has(
            &event,
            json!({
                "event_id": out[3].id(), "flow_id": "f", "run_id": run, "expected": total, "forced": false,
                "records": {"seen": 2, "forwarded": 2, "duplicates": 1}, "pages": {"seen": 1, "forwarded": 1, "duplicates": 0},
                "jobs": {"ok": 0, "failed": 0}, "subflows": 0,
            }),
        );
        let [started, completed] = ["started_at", "completed_at"].map(|at| {
            event[at].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap()
        });
        assert!(started <= completed);
    }
}

#[tokio::test]
async fn a_run_of_zero_records_completes_once() {
    let gate = Rig::start().await;
    let nothing = expect("r", json!({"records": 0}));
    assert_eq!(keys(&gate.pass([nothing.clone(), nothing]).await), ["flow.completed"]);
}

#[tokio::test]
async fn the_larger_total_stands_and_a_repeated_page_counts_once() {
    let gate = Rig::start().await;
    let totals = [2, 3, 1].map(|pages| expect("r", json!({"pages": pages})));
    assert_eq!(
        keys(&gate.pass(totals.into_iter().chain([1, 2, 2].map(|n| page("r", n)))).await),
        ["flow.page"; 2]
    );
    assert_eq!(keys(&gate.pass([page("r", 3)]).await), ["flow.page", "flow.completed"]);
}

#[tokio::test]
async fn a_message_after_completion_is_late_and_brings_no_second_event() {
    let gate = Rig::start().await;
    let total = |records: u32| expect("r", json!({"records": records}));
    let mut out = gate.pass([total(1)].into_iter().chain(numbered("r", 1..=2))).await;
    out.extend(gate.pass([total(3)].into_iter().chain(numbered("r", [3]))).await);
    assert_eq!(keys(&out).iter().filter(|key| **key == "flow.completed").count(), 1);
    assert_eq!(
        gate.audited("kind = 'record' AND flow_id = 'f'").await,
        ["forwarded new", "forwarded late", "forwarded late"]
    );
}

#[tokio::test]
async fn a_job_counts_once_and_ok_supersedes_failed() {
    let gate = Rig::start().await;
    let reports = [("a", "failed"), ("a", "ok"), ("b", "ok"), ("b", "failed"), ("b", "ok")]
        .map(|(id, status)| job("r", id, status));
    assert!(
        gate.pass([expect("r", json!({"jobs": 4}))].into_iter().chain(reports)).await.is_empty()
    );
    gate.send_all([job("r", "c", "failed"), job("r", "d", "").and(json!({"status": null}))]).await;
    assert_has(&gate.event("flow.completed").await, json!({"jobs": {"ok": 3, "failed": 1}}));
}

#[tokio::test]
async fn forwarded_jobs_wait_for_each_record_and_a_failure_is_tried_again() {
    let gate = Rig::start().await;
    let run = |name| {
        [
            record(name, "a", json!({})),
            record(name, "b", json!({})),
            expect(name, json!({"records": 2, "jobs": "forwarded"})),
        ]
    };
    let out = gate.pass(run("monday")).await;
    assert!(
        gate.pass([job("monday", &out[0].id(), "ok"), job("monday", "a stranger", "ok")])
            .await
            .is_empty()
    );
    assert_eq!(keys(&gate.pass([job("monday", &out[1].id(), "failed")]).await), ["flow.completed"]);
    let again = gate.pass(run("tuesday")).await;
    assert_eq!(field(&again, "record_id"), ["b"]);
    gate.send(job("tuesday", &again[0].id(), "ok")).await;
    assert_has(
        &gate.event("flow.completed").await,
        json!({"expected": {"jobs": "forwarded"}, "jobs": {"ok": 1}}),
    );
    assert_eq!(keys(&gate.pass(run("wednesday")).await), ["flow.completed"]);

    let id = gate.pass([record("thursday", "c", json!({}))]).await[0].id();
    gate.pass([job("thursday", &id, "failed")]).await;
    assert!(
        gate.pass([job("thursday", &id, "ok"), record("friday", "c", json!({}))]).await.is_empty()
    );
}

#[tokio::test]
async fn nested_subflows_complete_upward_in_any_order() {
    let gate = Rig::start().await;
    for (n, order) in
        [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]].into_iter().enumerate()
    {
        let [top, middle, leaf] = ["top", "middle", "leaf"].map(|level| format!("{level}-{n}"));
        let messages = [
            expect(&top, json!({"subflows": 1})),
            expect(&middle, json!({"subflows": 1})).under(&top),
            expect(&leaf, json!({"records": 0})).under(&middle),
        ];
        let mut out = Vec::new();
        for at in order {
            out.extend(gate.pass([messages[at].clone(), messages[at].clone()]).await);
        }
        assert_eq!(
            keys(&out),
            ["subflow.completed", "subflow.completed", "flow.completed"],
            "{order:?}"
        );
        assert_eq!(field(&out, "run_id"), [leaf, middle, top]);
        assert_eq!(out[2].json()["subflows"], 1);
    }
}

#[tokio::test]
async fn a_cycle_or_a_changed_parent_is_refused_and_holds_no_slot() {
    let gate = Rig::start().await;
    let line = |run, id| record(run, id, json!({}));
    let out = gate
        .pass([
            line("b", "1").under("a"),
            line("a", "2").under("b"),
            line("b", "3").under("c"),
            line("b", "3").under("a"),
        ])
        .await;
    assert_eq!(field(&out, "record_id"), ["1", "3"]);
    let letters = gate.letters(2).await;
    assert_has(
        &letters[0],
        json!({"reason": "invalid", "detail": "parent_run would make the run its own ancestor: f/b"}),
    );
    assert_has(
        &letters[1],
        json!({"detail": "parent_run differs from the run's parent: its parent is f/a, not f/c"}),
    );
}

#[tokio::test]
async fn subflows_across_workers_each_count_once() {
    let gate = Rig::start().await;
    gate.add_worker().await;
    let lines = (0..300).flat_map(|order| numbered(&format!("order-{order}"), 1..=3));
    let lines = lines.map(|line| line.under("top").and(json!({"expected": {"records": 3}})));
    gate.send_all(lines.chain([expect("top", json!({"subflows": 300}))])).await;
    let out = gate.through("flow.completed").await;
    assert_eq!(keys(&out).iter().filter(|key| **key == "subflow.completed").count(), 300);
    assert_eq!(out.len(), 900 + 300 + 1);
}

#[tokio::test]
async fn an_idle_run_says_what_it_lacks_and_can_still_complete() {
    let gate = Rig::with(&[("FLOWS__STALL_AFTER", "1s")]).await;
    let mut messages = numbered("r", [1, 4]);
    messages.extend([
        page("r", 2),
        record("r", "x", json!({"seq": 2.5})),
        record("child", "1", json!({})).under("r"),
    ]);
    gate.send_all(
        messages
            .into_iter()
            .chain([expect("r", json!({"records": 5, "pages": 2, "jobs": 1, "subflows": 1}))]),
    )
    .await;
    let stalls = [gate.event("flow.stalled").await, gate.event("flow.stalled").await];
    let of =
        |run: &str| stalls.iter().find(|event| event["run_id"] == run).unwrap()["missing"].clone();
    assert_has(&of("child"), json!({"expected": true}));
    assert_has(
        &of("r"),
        json!({
            "records": 3, "pages": 1, "jobs": 1, "subflows": 1, "seq_gaps": [[2, 3], [5, 5]], "page_gaps": [[1, 1]],
            "open_subflows": [{"flow_id": "f", "run_id": "child"}], "dead_letters": 1, "dead_letter_ids": [1],
        }),
    );
    gate.send_all(numbered("r", [2, 3, 5])).await;
    gate.send_all([page("r", 1), job("r", "j", "ok"), expect("child", json!({"records": 1}))])
        .await;
    assert_eq!(gate.event("flow.completed").await["run_id"], "r");
}

#[tokio::test]
async fn no_run_stalls_because_the_workers_were_down() {
    let gate = Rig::with(&[("FLOWS__STALL_AFTER", "3s")]).await;
    gate.send_all(numbered("r", [1]).into_iter().chain([expect("r", json!({"records": 2}))])).await;
    gate.through("flow.record").await;
    gate.stop_workers().await;
    gate.send_all(numbered("ahead", 1..=5000).into_iter().chain(numbered("r", [2]))).await;
    pause(3500).await;
    gate.add_worker().await;
    assert!(!keys(&gate.through("flow.completed").await).contains(&"flow.stalled"));
}

#[tokio::test]
async fn an_operator_can_force_the_one_completion() {
    let gate = Rig::start().await;
    gate.pass(numbered("r", [1]).into_iter().chain([expect("r", json!({"records": 2}))])).await;
    gate.cli("runs wait f r --timeout 200ms").await.expect(4).says("1 record missing");
    let (waited, _) = tokio::join!(gate.cli("runs wait f r"), gate.json("runs complete f --run r"));
    waited.expect(0).says("completed (forced)");
    gate.cli("runs complete f r").await.expect(2).says("already completed");
    gate.cli("runs complete f absent").await.expect(3);
    let out = gate.pass(numbered("r", [2])).await;
    assert_eq!(keys(&out), ["flow.completed", "flow.record"]);
    assert_has(&out[0].json(), json!({"forced": true, "records": {"seen": 1}}));
    assert_eq!(gate.audited("kind = 'run'").await, ["completed operator"]);
}

#[tokio::test]
async fn a_stuck_run_reads_stalled_again_after_a_duplicate_and_says_so_only_after_progress() {
    let gate = Rig::with(&[("FLOWS__STALL_AFTER", "1s")]).await;
    let numbered = |seq: u32| record("r", "", json!({"seq": seq, "expected": {"records": 3}}));
    gate.send(numbered(1)).await;
    let first = gate.event("flow.stalled").await;
    assert!(gate.pass([numbered(1)]).await.is_empty());
    let is_stalled = async || gate.json("runs show f r").await[0]["state"] == "stalled";
    until("it to read as stalled again", is_stalled).await;
    gate.send(numbered(2)).await;
    let out = gate.through("flow.stalled").await;
    assert_eq!(keys(&out), ["flow.record", "flow.stalled"]);
    assert_has(&out[1].json(), json!({"missing": {"records": 1}}));
    assert_ne!(out[1].json()["event_id"], first["event_id"]);
}

#[tokio::test]
async fn a_run_with_a_dead_letter_stalls_after_the_grace() {
    let gate = Rig::with(&[("FLOWS__FINISH_GRACE", "500ms")]).await;
    let first = |run| record(run, "a", json!({"expected": {"records": 2}}));
    gate.send_all([first("slow"), first("hurt"), record("hurt", "b", json!({"seq": true}))]).await;
    assert_has(
        &gate.event("flow.stalled").await,
        json!({"run_id": "hurt", "missing": {"dead_letters": 1}}),
    );
    assert!(gate.output().await.is_empty());
}
