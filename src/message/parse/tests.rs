use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::message::{IdPart, Ignored, MAX_BODY, MAX_DEPTH, Pointer, Reason, Shape};

fn read(kind: Kind, body: &str) -> Result<Message, Refusal> {
    parse(&Received::new(kind, body.as_bytes()), &Shape::default())
}

fn item_of(message: Message) -> Item {
    match message {
        Message::Flow(message) => message.item,
        other => panic!("{other:?}"),
    }
}

fn shaped(kind: Kind, body: &str, id: &[&str], ignore: &[&str]) -> Item {
    let id: Vec<IdPart> = serde_json::from_value(json!(id)).unwrap();
    let ignore: Vec<Ignored> = serde_json::from_value(json!(ignore)).unwrap();
    let shape = Shape { id: &id, ignore: &ignore, version: None };
    item_of(parse(&Received::new(kind, body.as_bytes()), &shape).unwrap())
}

fn record(fields: &str) -> Item {
    shaped(Kind::Record, &format!(r#"{{"flow_id":"f",{fields}}}"#), &[], &[])
}

#[test]
fn content_is_equal_only_for_equal_json() {
    for (a, b, equal) in [
        (r#""a":{"x":1,"y":[1,2]}"#, r#" "a" : { "y" : [ 1 , 2 ], "x" : 1 } "#, true),
        (r#""a":"é/\n""#, r#""\u0061":"\u00e9\/\u000a""#, true),
        (r#""a":1"#, r#""a":1,"seq":4,"run_id":"r","expected":{"records":1}"#, true),
        (r#""a":1"#, r#""a":1,"parent_run":{"flow_id":"p"}"#, true),
        (r#""record_id":33"#, r#""record_id":"33""#, true),
        (r#""record_id":1790"#, r#""record_id":1790.0"#, true),
        (r#""record_id":1790"#, r#""record_id":1.79E+3"#, true),
        (r#""a":1"#, r#""a":1,"expected":[],"parent_run":{}"#, true),
        (r#""a":1"#, r#""a":1,"record_id":null"#, true),
        (r#""a":"\ud800""#, r#""a":"\uD800""#, true),
        (r#""a":"\ud800""#, r#""a":"\ud801""#, false),
        (r#""a":9007199254740992"#, r#""a":9007199254740993"#, false),
        (r#""a":0.10000000000000000001"#, r#""a":0.1"#, false),
        (r#""a":1e999"#, r#""a":2e999"#, false),
        (r#""a":1"#, r#""a":"1""#, false),
        (r#""a":[1,2]"#, r#""a":[2,1]"#, false),
        (r#""a":[[1],2]"#, r#""a":[[1,2]]"#, false),
        (r#""a":{"seq":1}"#, r#""a":{"seq":2}"#, false),
        (r#""record_id":"a""#, r#""record_id":"A""#, false),
    ] {
        assert_eq!(record(a).content == record(b).content, equal, "{a} against {b}");
    }
}

#[test]
fn the_slot_is_the_seq_else_the_id_else_the_content() {
    for (a, b, same_slot) in [
        (r#""seq":1,"record_id":"a""#, r#""seq":"1","record_id":"b""#, true),
        (r#""seq":1,"record_id":"a""#, r#""seq":2,"record_id":"a""#, false),
        (r#""record_id":"a","x":1"#, r#""record_id":"a","x":2,"seq":"""#, true),
        (r#""seq":1"#, r#""record_id":1"#, false),
        (r#""record_id":"07""#, r#""record_id":7"#, false),
        (r#""seq":12"#, r#""seq":1.2e1"#, true),
        (r#""x":1"#, r#""x":1"#, true),
        (r#""x":1"#, r#""x":2"#, false),
    ] {
        assert_eq!(record(a).slot == record(b).slot, same_slot, "{a} against {b}");
    }
    let page = shaped(Kind::Page, r#"{"flow_id":"f","page":1}"#, &[], &[]);
    assert_ne!(page.id, record(r#""record_id":1"#).id);
}

#[test]
fn pointers_form_the_id_and_trim_the_content() {
    let item = |body: Value, ignore: &[&str]| {
        shaped(Kind::Record, &body.to_string(), &["/sku", "/at/0/w~1h"], ignore)
    };
    let stock = |sku: &str, place: &str, n: u32| json!({"flow_id": "f", "sku": sku, "at": [{"w/h": place, "n": n}]});
    assert_eq!(item(stock("a", "b", 1), &[]).subject, "a,b");
    assert_eq!(item(stock("a", "b", 1), &[]).id, item(stock("a", "b", 2), &[]).id);
    assert_ne!(item(stock("a,b", "c", 1), &[]).id, item(stock("a", "b,c", 1), &[]).id);
    for (ignore, equal) in [
        ("/at/0/n", true),
        ("/at/1/n", false),
        ("/at", true),
        ("/n", false),
        ("", true),
        ("/at/*/n", true),
        ("/*/*/n", true),
        ("/*/n", false),
        ("/at/0/*", true),
    ] {
        let [a, b] = [1, 2].map(|n| item(stock("a", "b", n), &[ignore]).content);
        assert_eq!(a == b, equal, "{ignore}");
    }
    let page = shaped(Kind::Page, r#"{"flow_id":"f","page":3,"sku":"a"}"#, &["/sku"], &[]);
    assert_eq!(page.subject, "3");
}

#[test]
fn of_a_list_of_pointers_the_first_that_is_present_is_the_id() {
    let id: Vec<IdPart> = serde_json::from_value(json!([["/after/id", "/before/id"]])).unwrap();
    let item = |change: &str| {
        let body = format!(r#"{{"flow_id":"f",{change}}}"#);
        let shape = Shape { id: &id, ..Shape::default() };
        item_of(parse(&Received::new(Kind::Record, body.as_bytes()), &shape).unwrap())
    };
    let created = item(r#""before":null,"after":{"id":7}"#);
    assert_eq!(created.id, item(r#""before":{"id":7.0},"after":null"#).id);
    assert_eq!(item(r#""before":{"id":7},"after":{"id":8}"#).subject, "8");
}

#[test]
fn a_count_is_a_whole_number_however_it_is_written() {
    for count in ["12", "12.0", "1.2e1", "120E-1", r#""12""#] {
        let body = format!(r#"{{"flow_id":"f","expected":{{"records":{count}}}}}"#);
        let Ok(Message::Flow(message)) = read(Kind::Expect, &body) else { panic!("{count}") };
        assert_eq!(message.expected.unwrap().records, Some(12), "{count}");
    }
}

#[test]
fn a_version_is_a_number_or_a_time() {
    let pointer = Pointer::try_from("/v".to_owned()).unwrap();
    let version = |value: &str| {
        let body = format!(r#"{{"flow_id":"f","record_id":1,"v":{value}}}"#);
        let shape = Shape { version: Some(&pointer), ..Shape::default() };
        parse(&Received::new(Kind::Record, body.as_bytes()), &shape)
            .map(|read| item_of(read).version)
    };
    for (older, newer) in [
        ("9", "10"),
        ("-2", "-1.5"),
        (r#""9""#, "1e1"),
        ("9007199254740992", "9007199254740993"),
        (r#""2026-01-01T10:00:00+02:00""#, r#""2026-01-01T09:00:00Z""#),
    ] {
        let [older, newer] = [older, newer].map(|value| version(value).unwrap().unwrap());
        assert!(older.is_older_than(&newer) && !newer.is_older_than(&older), "{older} {newer}");
    }
    assert_eq!(version("null").unwrap(), None);
    for wrong in ["true", "[1]", r#""1.10""#, r#""yesterday""#] {
        let cause = version(wrong).unwrap_err().to_string();
        assert!(cause.contains("/v") && cause.contains(wrong), "{cause}");
    }
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_gzip_body_is_read_unpacked_and_within_the_limit() {
    let read_as = |encoding, body: &[u8]| {
        let encoding = Encoding::of(Some(encoding));
        parse(&Received { encoding, ..Received::new(Kind::Record, body) }, &Shape::default())
    };
    let plain = br#"{"flow_id":"f","a":1}"#;
    for encoding in ["gzip", "GZIP", "x-gzip", "gzip:UTF-8"] {
        let unpacked = item_of(read_as(encoding, &gzip(plain)).unwrap());
        assert_eq!(unpacked.content, record(r#""a":1"#).content, "{encoding}");
    }
    assert!(read_as("ISO-8859-1", plain).is_ok());
    assert!(
        read_as("br", b"\x8b\x0a").unwrap_err().to_string().contains(r#"content_encoding "br""#)
    );
    assert!(read_as("gzip", plain).unwrap_err().to_string().contains("not valid gzip"));

    // The damage at its end would be the cause if it were unpacked whole.
    let bomb =
        [gzip(&vec![b' '; 1 << 20]).repeat((MAX_BODY >> 20) + 1), b"damage".to_vec()].concat();
    assert_eq!(read_as("gzip", &bomb).unwrap_err().reason, Reason::TooLarge);
}

#[test]
fn ignored_params_and_empty_ones_make_no_difference() {
    let ignore = [Ignored::try_from("/request_id".to_owned()).unwrap()];
    let params = |params: &str| {
        let body = format!(r#"{{"agent_id":"a","command_type":"t","params":{params}}}"#);
        let shape = Shape { ignore: &ignore, ..Shape::default() };
        match parse(&Received::new(Kind::Request, body.as_bytes()), &shape).unwrap() {
            Message::Request(request) => request.params,
            other => panic!("{other:?}"),
        }
    };
    for empty in ["null", "[]", "[ ]", r#"{"request_id":1}"#] {
        assert_eq!(params(empty), params("{}"), "{empty}");
    }
    assert_ne!(params(r#"{"request_id":1,"n":1}"#), params(r#"{"request_id":1,"n":2}"#));
}

#[test]
fn a_refusal_names_its_cause() {
    let long = format!(r#"{{"flow_id":"{}"}}"#, "x".repeat(257));
    for (kind, body, cause) in [
        (Kind::Record, " \r\n", "the body is empty"),
        (Kind::Record, "{", "not valid JSON"),
        (Kind::Record, "{} {}", "not valid JSON"),
        (Kind::Record, "[1]", "not a JSON object"),
        (Kind::Record, r#"{"flow_id":""}"#, "flow_id is missing"),
        (Kind::Record, r#"{"flow_id":1.5}"#, "flow_id must be a string or an integer: 1.5"),
        (Kind::Record, r#"{"flow_id":1.2345678901234568e18}"#, "round"),
        (Kind::Record, r#"{"flow_id":"a\u0000"}"#, "NUL"),
        (Kind::Record, &long, "longer than 256 bytes"),
        (Kind::Record, r#"{"flow_id":"f","a":{"k":1,"\u006b":2}}"#, "same key twice: k"),
        (
            Kind::Record,
            r#"{"flow_id":"f","parent_run":{"run_id":1}}"#,
            "parent_run.flow_id is missing",
        ),
        (Kind::Page, r#"{"flow_id":"f"}"#, "page is missing"),
        (Kind::Expect, r#"{"flow_id":"f","expected":{}}"#, "expected is missing"),
        (Kind::Expect, r#"{"flow_id":"f","expected":3}"#, "expected must be an object"),
        (Kind::Expect, r#"{"flow_id":"f","expected":{"record":3}}"#, "may name only"),
        (Kind::Expect, r#"{"flow_id":"f","expected":{"pages":-1}}"#, "expected.pages must be"),
        (
            Kind::Expect,
            r#"{"flow_id":"f","expected":{"jobs":9223372036854775808}}"#,
            "expected.jobs must be",
        ),
        (
            Kind::Expect,
            r#"{"flow_id":"f","expected":{"jobs":"forwarded"}}"#,
            "only beside expected.records",
        ),
        (Kind::Job, r#"{"flow_id":"f","job_id":1,"status":"done"}"#, "status must be ok or failed"),
        (Kind::Finished, r#"{"flow_id":"f","abort":"yes"}"#, "abort must be true or false"),
        (Kind::Request, r#"{"agent_id":"a"}"#, "command_type is missing"),
        (Kind::Status, r#"{"command_id":"c","status":"done"}"#, "status must be sent"),
    ] {
        let refusal = read(kind, body).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{body}: {refusal}");
        assert_eq!(refusal.reason, Reason::Invalid);
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth: usize| {
        format!(r#"{{"flow_id":"f","a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    assert!(read(Kind::Record, &nested(MAX_DEPTH)).is_ok());
    for depth in [MAX_DEPTH + 1, 100_000] {
        assert_eq!(read(Kind::Record, &nested(depth)).unwrap_err().reason, Reason::TooLarge);
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || "[ab\"\\\\é\\x00{]{0,2}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (0..3).prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(text(), inner, 0..3)
                .prop_map(|map| map.into_iter().collect()),
        ]
    })
}

/// Writes a value with its keys reversed, every character escaped, and CRLF between the tokens.
fn respell(value: &Value) -> String {
    let string = |text: &str| {
        format!(
            "\"{}\"",
            String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04X}")))
        )
    };
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => {
            format!("[ {} ]", Vec::from_iter(items.iter().map(respell)).join(" ,\r\n"))
        }
        Value::Object(map) => {
            let members = map
                .iter()
                .rev()
                .map(|(key, value)| format!("{} :\t{}", string(key), respell(value)));
            format!("{{ {} }}", Vec::from_iter(members).join(",\r\n"))
        }
        other => other.to_string(),
    }
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn hashes_agree_exactly_when_the_json_does(a in any_json(), b in any_json()) {
        let hash = |text: String| record(&format!(r#""v":{text}"#)).content;
        prop_assert_eq!(hash(a.to_string()), hash(respell(&a)));
        prop_assert_eq!(hash(a.to_string()) == hash(respell(&b)), a == b);
    }

    #[test]
    fn a_damaged_body_is_refused_unless_it_is_still_json(
        value in any_json(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        kind in prop::sample::select(&Kind::ALL[..]),
    ) {
        let mut body = json!({
            "flow_id": "f", "page": 1, "job_id": 1, "expected": {"records": 1}, "agent_id": "a",
            "command_type": "t", "command_id": "c", "params": value,
        }).to_string().into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut body) = byte;
        }
        if parse(&Received::new(kind, &body), &Shape::default()).is_ok() {
            prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok());
        }
    }
}
