//! Plain lanes, in front of traffic that was not written for flowgate.

use lapin::BasicProperties;
use serde_json::json;

use crate::faults::workers::kill_at_random_in;
use crate::rig::*;

const ORDERS: Settings<'_> = &[("LANES", r#"{ orders = { kind = "plain" } }"#)];

async fn plain(settings: Settings<'_>) -> Rig {
    let gate = Rig::with(settings).await;
    gate.bind_sink_to("orders").await;
    gate
}

fn bodies(messages: &[Message]) -> Vec<String> {
    messages.iter().map(|message| String::from_utf8_lossy(&message.body).into_owned()).collect()
}

#[tokio::test]
async fn any_bytes_under_any_key_are_filtered_by_their_own_id() {
    let gate = plain(ORDERS).await;
    let protobuf = identified("order.created", "a", [0x08, 0x96, 0x01, 0xff]);
    let tombstone = identified("", "b", "");
    // Neither is read as what its key would mean in NS.in.
    let lookalike = identified("command.request", "c", "{");
    let for_plugin =
        |id| identified("k", id, "plugin").with_headers(json!({"x-deduplication-header": 7}));
    let nameless = Message::raw("flow.record", "no id");
    let firsts = [protobuf, tombstone, lookalike, for_plugin("d"), nameless.clone()];
    let mut repeats = firsts.clone();
    (repeats[0].body, repeats[3]) = (b"other bytes".to_vec(), for_plugin("e"));
    let output =
        gate.pass_through("orders", firsts.clone().into_iter().chain(repeats.clone())).await;

    assert_eq!(output.len(), 6);
    for (came, sent) in output.iter().zip(firsts.iter().chain([&nameless])) {
        assert_eq!((&came.key, &came.body), (&sent.key, &sent.body));
        assert_eq!(came.properties.message_id(), sent.properties.message_id());
    }
    assert_eq!(gate.audited("subject = 'a'").await, ["forwarded new", "duplicate same_id"]);
    assert_eq!(gate.count("audit WHERE lane = 'orders' AND reason = 'no_id'").await, 3);
    assert_eq!((gate.redis_keys().len(), gate.count("dead_letters").await), (4, 0));

    // Once on Redis's word, and once without it.
    assert!(gate.pass_through("orders", repeats[..4].to_vec()).await.is_empty());
    gate.redis_keys().iter().for_each(|key| gate.redis(&["DEL", key]));
    assert!(gate.pass_through("orders", repeats[..4].to_vec()).await.is_empty());
    let (_, metrics) = gate.worker().get("/metrics").await;
    assert!(
        metrics.contains(r#"flowgate_lane_messages_total{lane="orders",outcome="duplicate"} 12"#),
        "{metrics}"
    );
    assert!(metrics.contains(r#"flowgate_queue_depth{queue="lane.orders"} 0"#));
    assert!(gate.worker().get("/lanes").await.1.contains("orders"));
    assert_has(
        &gate.json("lanes").await[2],
        json!({"lane": "orders", "kind": "plain", "backlog": 0}),
    );
    assert!(gate.json("lanes").await[2]["per_second"].as_f64() > Some(0.0));
    gate.worker().assert_no_warning();
}

#[tokio::test]
async fn an_id_passes_again_after_the_window() {
    let gate = plain(&[(
        "LANES",
        r#"{ orders = { kind = "plain", id = ["/order/id"], window = "2s" } }"#,
    )])
    .await;
    let order = |body: &str| Message::raw("order", body);
    let sent = [
        order(r#"{"order": {"id": 7}}"#),
        order(r#"{"order":{"id":"7"}}"#).gzipped(),
        order("<xml/>"),
    ];
    assert_eq!(gate.pass_through("orders", sent.clone()).await.len(), 2);
    let started = std::time::Instant::now();
    until("the window to end", async || {
        gate.pass_through("orders", [sent[0].clone()]).await.len() == 1
    })
    .await;
    assert!(started.elapsed().as_millis() > 500);
}

#[tokio::test]
async fn a_dead_letter_is_replayed_through_its_own_lane() {
    let gate = Rig::with(ORDERS).await;
    let too_large = identified("flow.record", "big", vec![b'x'; (8 << 20) + 1]);
    gate.send_to("orders", [identified("flow.record", "a", "unheard"), too_large]).await;
    for letter in gate.letters(2).await {
        assert_has(&letter, json!({"lane": "orders", "flow_id": null}));
    }
    gate.bind_sink_to("orders").await;
    gate.json("dlq replay --reason unroutable").await;
    gate.cli_with("dlq replay --reason too_large --body -", "smaller").await.expect(0);
    let output =
        gate.pass_through("orders", [identified("k", "a", ""), identified("k", "big", "")]).await;
    assert_eq!(bodies(&output), ["unheard", "smaller"]);
    assert!(gate.output().await.is_empty());
}

#[tokio::test]
async fn a_missing_exchange_is_a_lasting_error_that_stops_no_other_lane() {
    let gate = Rig::bare(&[]);
    let shop = gate.name("theirs");
    let lanes = format!(
        r#"{{ orders = {{ kind = "plain", from = [{{ exchange = "{shop}", key = "order.#" }}] }} }}"#
    );
    let worker = gate.spawn(&[("LANES", &lanes)]);
    worker.ready().await;
    gate.bind_sink().await;
    gate.bind_sink_to("orders").await;
    assert_eq!(gate.pass(numbered("r", [1])).await.len(), 1);
    gate.cli("doctor").await.expect(1).says(&shop);
    gate.cli("lanes").await.expect(0).says("no exchange");
    assert!(worker.get("/runs").await.1.contains(&shop) && worker.log().contains(&shop));
    assert!(worker.get("/metrics").await.1.contains(r#"flowgate_lane_problem{lane="orders"} 1"#));

    gate.amqp.fanout(&shop).await;
    until("the binding", async || gate.cli("doctor").await.code == Some(0)).await;
    gate.amqp
        .publish(&shop, &[identified("order.new", "a", "1"), identified("order.new", "a", "2")])
        .await;
    assert_eq!(bodies(&gate.pass_through("orders", []).await), ["1"]);
}

/// CloudEvents in binary mode, the same in structured mode, and opaque bytes with a `message_id`.
fn three_kinds(number: u32) -> [Message; 3] {
    let data = [&number.to_be_bytes()[..], &[0, 0xff, 0xfe]].concat();
    let attributes = json!({"ce-specversion": "1.0", "ce-type": "order", "ce-source": "/shop", "ce-id": format!("b{number}")});
    let event = json!({"specversion": "1.0", "type": "order", "source": "/shop", "id": format!("s{number}"), "data": number});
    let structured =
        BasicProperties::default().with_content_type("application/cloudevents+json".into());
    [
        Message::raw("order.binary", data.clone()).with_headers(attributes),
        Message::raw("order.structured", format!("{event:#}\r\n")).with(structured),
        identified("order.opaque", &format!("o{number}"), data),
    ]
}

/// Publishes `step` for 0, 1, 2 and so on while workers are killed. Returns how many steps that took.
async fn under_kills(gate: &Rig, step: impl Fn(u32) -> Vec<Message>) -> u32 {
    let (mut steps, is_over) = (0, std::cell::Cell::new(false));
    let publish = async {
        while !is_over.get() {
            gate.send_to("orders", step(steps)).await;
            steps += 1;
            pause(20).await;
        }
    };
    tokio::join!(publish, async {
        kill_at_random_in(gate, "orders", if cfg!(debug_assertions) { 8 } else { 100 }, 1).await;
        is_over.set(true);
    });
    steps
}

#[tokio::test]
async fn cloud_events_and_opaque_bodies_come_out_once_and_in_order_under_kills() {
    let id = r#"[["header:ce-source", "/source", "routing_key"], ["header:ce-id", "/id", "message_id"]]"#;
    let gate =
        plain(&[("LANES", &format!(r#"{{ orders = {{ kind = "plain", id = {id} }} }}"#))]).await;
    gate.stop_workers().await;
    let fresh = |step: u32| (step * 8..step * 8 + 8).flat_map(three_kinds);
    let steps = under_kills(&gate, |step| fresh(step).chain(three_kinds(step * 4)).collect()).await;

    let output = gate.less_repeats_of_an_old_broker(gate.pass_through("orders", []).await).await;
    let sent: Vec<_> = (0..steps).flat_map(fresh).collect();
    assert_eq!(output.len(), sent.len());
    for (came, sent) in output.iter().zip(&sent) {
        assert_eq!(
            (&came.key, &came.body, came.header("ce-id")),
            (&sent.key, &sent.body, sent.header("ce-id"))
        );
        assert_eq!(came.properties.content_type(), sent.properties.content_type());
    }
    assert_eq!(gate.count("audit WHERE outcome = 'duplicate'").await, i64::from(steps) * 3);
}

#[tokio::test]
async fn equal_messages_without_an_id_are_never_taken_for_redeliveries() {
    let gate = plain(ORDERS).await;
    gate.stop_workers().await;
    let steps = under_kills(&gate, |_| vec![Message::raw("heartbeat", "alive"); 20]).await;
    assert!(gate.pass_through("orders", []).await.len() >= steps as usize * 20);
}
