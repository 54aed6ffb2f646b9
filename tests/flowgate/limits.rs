//! Input at and past the stated limits, and input that is not what it claims to be.

use lapin::BasicProperties;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

fn sized(seq: u32, bytes: usize) -> Message {
    let head = format!(r#"{{"flow_id":"f","seq":{seq},"pad":""#);
    Message::raw("flow.record", [&head, &"x".repeat(bytes - head.len() - 2), "\"}"].concat())
}

#[tokio::test]
async fn past_a_limit_a_message_is_a_dead_letter_and_at_it_one_passes() {
    let gate = Rig::start().await;
    let nested = |depth: usize| {
        Message::raw(
            "flow.record",
            format!(r#"{{"flow_id":"f","a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1)),
        )
    };
    let long_id =
        |bytes: usize| record("r", &("é".repeat(128) + &"x".repeat(bytes - 256)), json!({}));
    let headed = |bytes| {
        record("r", "headed", json!({}))
            .with(BasicProperties::default().with_headers(table(json!({"h": "x".repeat(bytes)}))))
    };
    let chain = (1..=17).map(|level| {
        expect(&level.to_string(), json!({"records": 1})).under(&(level - 1).to_string())
    });
    let past =
        [sized(1, (8 << 20) + 1), nested(65), nested(1_000_000), long_id(257), headed(100_000)];
    let at = [sized(1, 8 << 20), nested(64), long_id(256), headed(32_000)];
    assert_eq!(gate.pass(past.into_iter().chain(chain).chain(at)).await.len(), 4);
    let causes = gate
        .texts(
            "SELECT reason || ': ' || cause FROM dead_letters ORDER BY lower(cause) COLLATE \"C\"",
        )
        .await;
    assert_eq!(
        causes,
        [
            "invalid: record_id is longer than 256 bytes",
            "too_large: subflows are nested over 16 levels deep",
            "too_large: the body is larger than 8 MiB",
            "too_large: the headers and properties are larger than 32 KiB",
            "too_large: the JSON is nested over 64 levels deep",
            "too_large: the JSON is nested over 64 levels deep",
        ]
    );
    assert!(gate.worker().peak_mib() < 256, "{} MiB", gate.worker().peak_mib());
}

#[tokio::test]
async fn odd_bodies_and_keys_are_stored_and_shown_as_text() {
    let gate = Rig::start().await;
    let bad = [
        Message::raw("flow.record", [0xff, 0, 0xfe]),
        Message::raw("flow.page", ""),
        Message::raw("flow.record", r#"{"flow_id":"f","\u0000\u001b[2J":1,"\u0000\u001b[2J":2}"#),
        Message::raw("flow.expect", r#"{"flow_id":"f","expected":{"records":1e400}}"#),
        Message::raw("flow.finished", r#"{"flow_id":["f"]}"#),
        Message::raw("command.status", "null"),
        Message::raw("clear\u{1b}[2J", "{}"),
    ];
    let good = [
        record("'; DROP TABLE runs; --", "\u{1b}[2J", json!({"text": "\0"})),
        expect("huge", json!({"records": i64::MAX})),
    ];
    assert_eq!(gate.pass(bad.into_iter().chain(good)).await.len(), 1);
    assert!(gate.letters(7).await.iter().any(|letter| letter["body_base64"] == "/wD+"));
    for words in ["dlq list", "dlq show --all", "audit", "runs list", "runs show f huge"] {
        assert!(!gate.cli(words).await.expect(0).out.contains(['\0', '\u{1b}']), "{words}");
    }
    assert!(!gate.worker().log().contains('\u{1b}'));
}

#[tokio::test]
async fn a_property_or_routing_key_that_is_not_text_blocks_nothing() {
    let gate = Rig::start().await;
    // lapin cannot send such bytes, so a relay puts them in place of tildes and carets.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut url = url::Url::parse(&gate.env["AMQP_URL"]).unwrap();
    let broker =
        tokio::net::TcpStream::connect((url.host_str().unwrap(), url.port().unwrap_or(5672)))
            .await
            .unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) =
            (listener.accept().await.unwrap().0.into_split(), broker.into_split());
        tokio::spawn(async move { tokio::io::copy(&mut from_broker, &mut to_client).await });
        let mut buffer = vec![0; 1 << 16];
        while let Ok(read @ 1..) = from_client.read(&mut buffer).await {
            for (stand_in, byte) in [(b"~~~~", 0xff), (b"^^^^", 0)] {
                while let Some(at) = buffer[..read].windows(4).position(|bytes| bytes == stand_in) {
                    buffer[at..at + 4].fill(byte);
                }
            }
            to_broker.write_all(&buffer[..read]).await.unwrap();
        }
    });
    let mut messages = numbered("r", 1..=6);
    messages[0].properties = BasicProperties::default().with_correlation_id("~~~~".into());
    messages[1].properties = BasicProperties::default().with_headers(table(json!({"~~~~": 1})));
    messages[2].key += ".~~~~";
    messages[3].key += ".^^^^";
    messages[4].properties = BasicProperties::default().with_message_id("^^^^".into());
    Amqp::new(url.as_str()).publish(&gate.name("in"), &messages).await;
    assert_eq!(field(&gate.output().await, "seq"), [6]);
    assert!(
        gate.letters(5)
            .await
            .iter()
            .all(|letter| letter["detail"].as_str().unwrap().contains("not UTF-8"))
    );
    gate.json("dlq replay --all").await;
    assert_eq!(field(&gate.output().await, "seq"), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_backlog_of_large_messages_keeps_a_worker_under_512_mib() {
    const LARGE: u32 = 700;
    let gate = Rig::idle(&[]).await;
    for seq in 1..=LARGE {
        gate.send(sized(seq, 1 << 20)).await;
    }
    gate.send_all((LARGE + 1..=LARGE + 2000).map(|seq| sized(seq, 50))).await;
    let worker = gate.add_worker().await;
    let mut ids = std::collections::HashSet::new();
    while ids.len() < (LARGE + 2000) as usize {
        assert!(ids.insert(gate.next_within(PATIENCE).await.unwrap().id()));
    }
    println!("peak: {} MiB", worker.peak_mib());
    assert!(worker.peak_mib() < 512, "{} MiB", worker.peak_mib());
    assert_eq!(gate.count("audit WHERE outcome <> 'forwarded'").await, 0);
}
