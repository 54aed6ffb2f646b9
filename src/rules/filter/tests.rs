use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::message::{Message, Received, parse};
use crate::rules::FlowSettings;

/// Judges messages that are written `RUN CONTENT [#SEQ] [vVERSION] [.KEY]`, all under one id.
/// `+DAYS` lets time pass, and `upgrade` leaves the rows as version 1 would have stored them.
fn reasons(settings: Value, place: Place, script: &str) -> (String, Vec<MessageId>) {
    let settings: FlowSettings = serde_json::from_value(settings).unwrap();
    let (mut filter, mut reasons, mut ids) =
        (Filter::new(DateTime::UNIX_EPOCH), Vec::new(), Vec::new());
    for line in script.split(", ") {
        if let Some(days) = line.strip_prefix('+') {
            filter.now += Duration::from_secs(86_400) * days.parse().unwrap();
            continue;
        } else if line == "upgrade" {
            forget_routes(&mut filter);
            continue;
        }
        let message = record(&settings, line);
        let verdict = filter.judge(&Candidate {
            message: &message,
            rules: settings.of("f"),
            place,
            in_doubt: false,
        });
        let decision = verdict.decision(Kind::Record, false);
        if decision.is_forward() {
            ids.push(verdict.id);
        }
        reasons.push(decision.reason());
    }
    (reasons.join(" "), ids)
}

fn record(settings: &FlowSettings, line: &str) -> FlowMessage {
    let words: Vec<_> = line.split(' ').collect();
    let marked = |mark| words[2..].iter().find_map(|word| word.strip_prefix(mark));
    let id = (!words.contains(&"nameless")).then_some("x");
    let body = json!({"flow_id": "f", "run_id": words[0], "record_id": id, "is": words[1], "seq": marked('#'), "v": marked('v')});
    let key = marked('.').map_or("flow.record".to_owned(), |key| format!("flow.record.{key}"));
    let body = body.to_string();
    let received = Received { routing_key: &key, ..Received::new(Kind::Record, body.as_bytes()) };
    match parse(&received, &settings.of("f").shape).unwrap() {
        Message::Flow(message) => message,
        other => panic!("{other:?}"),
    }
}

fn forget_routes(filter: &mut Filter) {
    for name in Vec::from_iter(filter.slots.changed().into_iter().map(|row| row.0.clone())) {
        filter.slots.update(&name, |slot| slot.is_keyless = true);
    }
    for name in Vec::from_iter(filter.memory.changed().into_iter().map(|row| row.0.clone())) {
        filter.memory.update(&name, |memory| memory.is_keyless = true);
    }
}

#[track_caller]
fn check(settings: Value, place: Place, table: &[(&str, &str)]) {
    for (script, wanted) in table {
        let (found, ids) = reasons(settings.clone(), place, script);
        assert_eq!(found, *wanted, "{script}");
        assert_eq!(HashSet::<_>::from_iter(&ids).len(), ids.len(), "ids repeat in {script}");
    }
}

const SUBFLOW: Place = Place {
    in_subflow: true,
    is_endless: false,
    has_keyless_slots: false,
    has_erased_slots: false,
};

#[test]
fn a_change_back_passes_unless_seq_shows_it_to_be_a_resend() {
    let table = [
        ("r A, r A, r B, r A, r B, r B", "new same_slot update update update same_slot"),
        ("r A #1, r B #1, r A #1, r B #1", "new update same_slot same_slot"),
        ("r A #1, r B #2, r A #1, r A #3, r A #4", "new new same_slot new unchanged"),
        ("r A nameless, r B nameless, r A nameless", "new new same_slot"),
        ("mon A, tue A, wed B, thu A, mon A", "new unchanged new new same_slot"),
        ("mon A, +4, tue A, +4, wed A", "new unchanged new"),
    ];
    check(json!({}), Place::default(), &table);
}

#[test]
fn the_routing_key_is_content() {
    let table = [
        ("r A .created, r A .deleted, r A .deleted, r A .created", "new update same_slot update"),
        ("mon A .created, tue A .deleted, wed A .deleted, thu A", "new new unchanged new"),
        ("r A #1 .eu, r A #1 .us, r A #1 .eu, r A #1 .us", "new update same_slot same_slot"),
        ("r A nameless .eu, r A nameless .us, r A nameless .eu", "new new same_slot"),
    ];
    check(json!({}), Place::default(), &table);
}

#[test]
fn what_version_1_stored_matches_any_key_until_it_has_met_one() {
    let table = [
        (
            "mon A, upgrade, tue A .created, wed A .created, thu A .deleted",
            "new unchanged unchanged new",
        ),
        ("r A #1, r B #1, upgrade, r A #1 .eu, r B #1 .us", "new update same_slot same_slot"),
        ("r A nameless, upgrade, r A nameless .eu, r B nameless .eu", "new same_slot new"),
    ];
    check(json!({}), Place { has_keyless_slots: true, ..Place::default() }, &table);
}

#[test]
fn an_older_version_is_stale() {
    let within_a_run = [
        ("r A v1001, r B v1000, r A v1001", "new stale same_slot"),
        ("r A v9, r B v10, r A v9, r C v10", "new update stale update"),
        ("r A v2 #1, r B v1 #2, r B v3 #3", "new stale new"),
        ("r A v2, r B, r C v1", "new update stale"),
        (
            "r A v2026-01-01T12:00:00+02:00, r B v2026-01-01T11:00:00Z, r A v2026-01-01T12:30:00+02:00",
            "new update stale",
        ),
        ("r A v2026-01-01T12:00:00Z, r B v5, r C v4", "new update stale"),
    ];
    check(json!({"version": "/v"}), Place::default(), &within_a_run);
    check(json!({"version": "/v"}), SUBFLOW, &within_a_run);
    check(json!({"version": "/v", "memory": "0s"}), Place::default(), &within_a_run);
    let across_runs = [("mon A v2, tue B v1, tue A v2, +8, wed B v1", "new stale unchanged new")];
    check(json!({"version": "/v"}), Place::default(), &across_runs);
}

#[test]
fn a_version_that_is_left_out_of_the_content_still_counts() {
    let table = [
        ("r A v1, r A v3, r B v2", "new same_slot stale"),
        ("mon B v2, tue A v1, tue A v3", "new stale update"),
        ("mon A v1, tue B v2, mon A v3", "new new update"),
    ];
    check(json!({"version": "/v", "ignore": ["/v"]}), Place::default(), &table);
}

#[test]
fn a_subflow_has_memory_only_if_the_settings_say_so() {
    check(json!({}), SUBFLOW, &[("a A, b A, b B, b A", "new new update update")]);
    check(json!({"subflow_memory": true}), SUBFLOW, &[("a A, b A", "new unchanged")]);
}

#[test]
fn an_endless_runs_slots_expire_with_its_memory() {
    let endless = Place { is_endless: true, ..Place::default() };
    let table = [
        ("default A, +6, default A, +2, default A", "new same_slot new"),
        ("default A nameless, +6, default A nameless, +2, default A nameless", "new same_slot new"),
    ];
    check(json!({}), endless, &table);
    check(json!({"memory": "0s"}), endless, &table);
}
