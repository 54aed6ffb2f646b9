use std::time::Duration;

use super::*;
use crate::message::ContentHash;
use crate::rules::Span;

fn request(agent: &str, command_type: &str, params: u128) -> CommandRequest {
    let (agent_id, command_type) = (agent.to_owned(), command_type.to_owned());
    CommandRequest {
        id: None,
        agent_id,
        command_type,
        params: ContentHash(uuid::Uuid::from_u128(params)),
        force: false,
        critical: false,
        answer_to: None,
    }
}

fn asked<'a>(request: &'a CommandRequest, id: &str) -> Asked<'a> {
    Asked { request, id: id.to_owned(), fingerprint: None, expiration: None, approved: false }
}

fn in_doubt<'a>(request: &'a CommandRequest, id: &str) -> Asked<'a> {
    Asked { fingerprint: Some(Fingerprint(request.params.0)), ..asked(request, id) }
}

/// A book in which `first`, a restart of agent `a`, was admitted `age` seconds ago.
fn book(settings: &CommandSettings, status: CommandState, age: u64) -> Book<'_> {
    let mut earlier = Book::new(settings, Vec::new(), DateTime::UNIX_EPOCH);
    earlier.request(&in_doubt(&request("a", "restart", 1), "first"));
    earlier.status("first", status);
    Book::new(
        settings,
        earlier.changed().cloned().collect(),
        DateTime::UNIX_EPOCH + Duration::from_secs(age),
    )
}

#[test]
fn the_window_holds_back_only_an_equal_open_recent_command() {
    use CommandState::*;
    let same = request("a", "restart", 1);
    for (status, age, request, id, reason) in [
        (Pending, 299, same.clone(), "next", "window"),
        (Sent, 0, same.clone(), "next", "window"),
        (Pending, 300, same.clone(), "next", "new"),
        (Running, 0, same.clone(), "next", "new"),
        (Failed, 0, same.clone(), "next", "new"),
        (Failed, 999, same.clone(), "first", "command_id"),
        (Pending, 0, request("b", "restart", 1), "next", "new"),
        (Pending, 0, request("a", "update", 1), "next", "new"),
        (Pending, 0, request("a", "restart", 2), "next", "new"),
        (Pending, 0, CommandRequest { force: true, ..same.clone() }, "next", "forced"),
        (Pending, 0, CommandRequest { critical: true, ..same.clone() }, "next", "critical"),
        (Pending, 0, CommandRequest { force: true, ..same.clone() }, "first", "command_id"),
    ] {
        let outcome = book(&CommandSettings::default(), status, age).request(&asked(&request, id));
        assert_eq!(outcome.reason(), reason, "{status:?} {age} {request:?}");
    }
}

#[test]
fn settings_change_what_is_held_back() {
    let (base, types) = (CommandSettings::default, |name: &str| vec![name.to_owned()]);
    for (settings, params, reason) in [
        (CommandSettings { match_params: false, ..base() }, 2, "window"),
        (
            CommandSettings {
                windows: [("restart".to_owned(), Span::seconds(5))].into(),
                ..base()
            },
            1,
            "new",
        ),
        (CommandSettings { checked_types: types("update"), ..base() }, 1, "new"),
        (CommandSettings { checked_types: types("restart"), ..base() }, 1, "window"),
        (CommandSettings { critical_types: types("restart"), ..base() }, 1, "critical"),
    ] {
        let outcome = book(&settings, CommandState::Pending, 10)
            .request(&asked(&request("a", "restart", params), "next"));
        assert_eq!(outcome.reason(), reason, "{settings:?}");
    }
}

#[test]
fn a_status_only_moves_forward() {
    use CommandState::*;
    for (from, to, outcome) in [
        (Pending, Sent, "applied"),
        (Pending, Cancelled, "applied"),
        (Running, Sent, "ignored"),
        (Sent, Sent, "ignored"),
        (Failed, Completed, "ignored"),
    ] {
        assert_eq!(
            book(&CommandSettings::default(), from, 0).status("first", to).outcome().as_str(),
            outcome,
            "{from:?} to {to:?}"
        );
    }
}

#[test]
fn a_nameless_redelivery_that_would_pass_again_is_ambiguous() {
    let settings = CommandSettings::default();
    for (age, params, reason) in [(0, 1, "window"), (999, 1, "ambiguous"), (999, 2, "new")] {
        let request = request("a", "restart", params);
        let again = in_doubt(&request, "next");
        assert_eq!(book(&settings, CommandState::Pending, age).request(&again).reason(), reason);
    }
}

#[test]
fn a_command_that_never_arrived_holds_back_no_other() {
    use CommandState::*;
    let (settings, same) = (CommandSettings::default(), request("a", "restart", 1));
    for (status, id, reason) in [
        (Pending, "next", "new"),
        (Pending, "first", "new"),
        (Sent, "next", "window"),
        (Cancelled, "first", "command_id"),
    ] {
        let mut book = book(&settings, status, 0);
        book.not_delivered("first");
        assert_eq!(book.request(&asked(&same, id)).reason(), reason, "{status:?} {id}");
    }
}

#[test]
fn a_pending_command_holds_back_no_other_once_it_has_expired() {
    use CommandState::*;
    let (settings, same) = (CommandSettings::default(), request("a", "restart", 1));
    for (status, age, id, reason) in [
        (Pending, 9, "next", "window"),
        (Pending, 10, "next", "new"),
        (Pending, 10, "first", "command_id"),
        (Sent, 10, "next", "window"),
    ] {
        let mut book = Book::new(&settings, Vec::new(), DateTime::UNIX_EPOCH);
        book.request(&Asked { expiration: Some(Duration::from_secs(10)), ..asked(&same, "first") });
        book.status("first", status);
        book.now += Duration::from_secs(age);
        assert_eq!(book.request(&asked(&same, id)).reason(), reason, "{status:?} {age}");
    }
}

#[test]
fn a_replay_goes_out_once_and_never_after_the_end() {
    let (settings, same) = (CommandSettings::default(), request("a", "restart", 1));
    let mut book = book(&settings, CommandState::Pending, 999);
    book.not_delivered("first");
    assert_eq!(book.replay("first", None, false).reason(), "replayed");
    assert_eq!(book.replay("first", None, false).reason(), "command_id");
    assert_eq!(book.replay("first", None, true).reason(), "replayed");
    assert_eq!(book.request(&asked(&same, "next")).reason(), "window");
    book.status("first", CommandState::Cancelled);
    assert_eq!(book.replay("first", None, true).reason(), "command_ended");
}
