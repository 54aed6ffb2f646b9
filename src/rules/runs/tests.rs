use serde_json::{Value, json};

use super::*;
use crate::message::{Kind, Message, Received, Shape, parse};
use crate::rules::filter::Claim;

fn message(kind: Kind, mut body: Value) -> FlowMessage {
    body["flow_id"] = "f".into();
    match parse(&Received::new(kind, body.to_string().as_bytes()), &Shape::default()).unwrap() {
        Message::Flow(message) => message,
        other => panic!("{other:?}"),
    }
}

fn expect(expected: Value) -> (FlowMessage, Claim) {
    (message(Kind::Expect, json!({ "expected": expected })), Claim::Repeat)
}

fn record(claim: Claim) -> (FlowMessage, Claim) {
    (message(Kind::Record, json!({ "seq": 1 })), claim)
}

fn job(id: &str, status: &str, claim: Claim) -> (FlowMessage, Claim) {
    (message(Kind::Job, json!({ "job_id": id, "status": status })), claim)
}

fn child(run: &str, parent: &str, expected: Value) -> FlowMessage {
    let parent = json!({ "flow_id": "f", "run_id": parent });
    message(Kind::Expect, json!({ "run_id": run, "parent_run": parent, "expected": expected }))
}

fn feed(runs: &mut Runs, message: &FlowMessage, claim: Claim) -> Result<(), Refusal> {
    runs.enter(message)?;
    runs.count(message, &Verdict::new(claim, message.public_id(0)), &LaneName::FLOWS);
    Ok(())
}

fn fresh() -> Runs {
    Runs::new([], DateTime::UNIX_EPOCH)
}

#[test]
fn a_run_completes_once_at_the_message_that_fills_it() {
    use Claim::*;
    let forwarded = record(First).0.public_id(0).to_string();
    for (messages, completes_at) in [
        (vec![expect(json!({"records": 0}))], Some(0)),
        (vec![record(First), record(First)], None),
        (vec![record(First), expect(json!({"records": 1})), record(First)], Some(1)),
        (vec![expect(json!({"records": 2})), record(First), record(Update), record(Repeat)], None),
        (
            vec![
                expect(json!({"records": 2})),
                expect(json!({"records": 1})),
                record(First),
                record(First),
            ],
            Some(3),
        ),
        (vec![expect(json!({"records": 1, "pages": 1})), record(First)], None),
        (
            vec![
                expect(json!({"jobs": 2})),
                job("a", "failed", First),
                job("a", "ok", Update),
                job("b", "failed", First),
            ],
            Some(3),
        ),
        (
            vec![
                expect(json!({"records": 1, "jobs": "forwarded"})),
                record(First),
                job("x", "ok", First),
                job(&forwarded, "ok", First),
            ],
            Some(3),
        ),
    ] {
        let mut runs = fresh();
        let counts = Vec::from_iter(messages.iter().map(|(message, claim)| {
            feed(&mut runs, message, *claim).unwrap();
            runs.events.len()
        }));
        assert_eq!(counts.iter().position(|&events| events > 0), completes_at, "{messages:?}");
        assert!(runs.events.len() <= 1);
    }
}

#[test]
fn completion_passes_upward_children_first() {
    let mut runs = fresh();
    feed(
        &mut runs,
        &message(Kind::Expect, json!({"run_id": "top", "expected": {"subflows": 1}})),
        Claim::Repeat,
    )
    .unwrap();
    feed(&mut runs, &child("leaf", "middle", json!({"records": 0})), Claim::Repeat).unwrap();
    feed(&mut runs, &child("middle", "top", json!({"subflows": 1})), Claim::Repeat).unwrap();
    let keys = Vec::from_iter(runs.events.iter().map(|one| one.event.name()));
    assert_eq!(keys, ["subflow.completed", "subflow.completed", "flow.completed"]);
}

#[test]
fn a_bad_link_is_refused_and_creates_nothing() {
    let mut runs = fresh();
    let link = |runs: &mut Runs, run: &str, parent: &str| {
        runs.enter(&child(run, parent, json!({"records": 1})))
    };
    for level in 1..=MAX_SUBFLOW_DEPTH {
        link(&mut runs, &level.to_string(), &(level - 1).to_string()).unwrap();
    }
    for (run, parent, cause) in [
        ("new", "new", "its own ancestor"),
        ("0", "5", "its own ancestor"),
        ("3", "new", "differs"),
        ("new", "16", "nested over 16"),
        ("0", "new", "nested over 16"),
    ] {
        assert!(
            link(&mut runs, run, parent).unwrap_err().cause.contains(cause),
            "{run} under {parent}"
        );
    }
    assert_eq!(runs.iter().count(), MAX_SUBFLOW_DEPTH + 1);
}

#[test]
fn a_run_says_that_it_has_stalled_again_only_after_progress() {
    use Claim::*;
    let (mut runs, mut ids) = (fresh(), Vec::new());
    for ((message, claim), is_announced) in [
        (record(First), true),
        (record(Repeat), false),
        (record(Update), true),
        (expect(json!({"records": 5})), true),
        (expect(json!({"records": 5})), false),
    ] {
        feed(&mut runs, &message, claim).unwrap();
        let run = runs.get_mut(message.run).unwrap();
        assert!(run.stalled_at < Some(run.active_at));
        let event = run.stall(run.missing(), DateTime::UNIX_EPOCH).map(|stall| stall.event);
        assert_eq!((event.is_some(), run.stalled_at), (is_announced, Some(run.active_at)));
        assert!(event.as_ref().is_none_or(|event| !ids.contains(&event.id())));
        ids.extend(event.map(|event| event.id()));
    }
}

#[test]
fn an_event_follows_the_lanes_of_its_run_and_of_its_completed_subflows() {
    let mut runs = fresh();
    let top = message(Kind::Expect, json!({"run_id": "top", "expected": {"subflows": 1}}));
    let record = message(Kind::Record, json!({"run_id": "leaf", "seq": 1}));
    for (message, lane) in
        [(record, "a"), (child("leaf", "top", json!({"records": 1})), "b"), (top, "c")]
    {
        runs.enter(&message).unwrap();
        runs.count(
            &message,
            &Verdict::new(Claim::First, message.public_id(0)),
            &lane.to_owned().into(),
        );
    }
    let lanes =
        runs.events.iter().map(|event| String::from_iter(event.lanes.iter().map(LaneName::as_str)));
    assert_eq!(Vec::from_iter(lanes), ["ab", "bac"]);
}
