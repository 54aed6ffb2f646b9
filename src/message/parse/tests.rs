use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::message::{MAX_DEPTH, Pointer, Reason, Shape};

fn read(kind: Kind, body: &str) -> Result<Message, Refusal> {
    parse(kind, body.as_bytes(), None, &|_| Shape::default())
}

fn shaped(kind: Kind, body: &str, id: &[&str], ignore: &[&str]) -> Item {
    let pointers = |texts: &[&str]| {
        Vec::from_iter(texts.iter().map(|t| Pointer::try_from(t.to_string()).unwrap()))
    };
    let (id, ignore) = (pointers(id), pointers(ignore));
    match parse(kind, body.as_bytes(), None, &|_| Shape { id: &id, ignore: &ignore }).unwrap() {
        Message::Flow(message) => message.item,
        other => panic!("{other:?}"),
    }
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
    for (ignore, equal) in
        [("/at/0/n", true), ("/at/1/n", false), ("/at", true), ("/n", false), ("", true)]
    {
        let [a, b] = [1, 2].map(|n| item(stock("a", "b", n), &[ignore]).content);
        assert_eq!(a == b, equal, "{ignore}");
    }
    let page = shaped(Kind::Page, r#"{"flow_id":"f","page":3,"sku":"a"}"#, &["/sku"], &[]);
    assert_eq!(page.subject, "3");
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
        if parse(kind, &body, None, &|_| Shape::default()).is_ok() {
            prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok());
        }
    }
}
