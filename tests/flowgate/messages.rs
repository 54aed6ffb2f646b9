//! Topology, and what a message looks like when it comes out.

use lapin::BasicProperties;
use serde_json::json;

use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

fn dressed() -> BasicProperties {
    BasicProperties::default()
        .with_content_type("application/json".into())
        .with_correlation_id("c-1".into())
        .with_message_id("m-1".into())
        .with_reply_to("replies".into())
        .with_timestamp(7)
        .with_type("order".into())
        .with_app_id("shop".into())
        .with_expiration("600000".into())
        .with_priority(9)
        .with_headers(table(json!({"tenant": "acme", "CC": ["audit"], "x-flowgate-id": "forged", "x-flowgate-batch": "forged"})))
}

#[tokio::test]
async fn a_message_comes_out_as_it_went_in() {
    for delivery in ["exact", "direct"] {
        comes_out_as_it_went_in(&Rig::with(&[("DELIVERY", delivery)]).await).await;
    }
}

async fn comes_out_as_it_went_in(gate: &Rig) {
    let login =
        gate.env["AMQP_URL"].parse::<lapin::uri::AMQPUri>().unwrap().authority.userinfo.username;
    let sent = Message::raw("flow.record.orders.eu", " {\"flow_id\" : \"f\", \"total\": 1.10}\n")
        .with(dressed().with_user_id(login.as_str().into()));
    let out = gate.pass([sent.clone()]).await.remove(0);
    assert_eq!((&out.key, &out.body), (&sent.key, &sent.body));
    let mut wanted = serde_json::to_value(dressed().with_delivery_mode(2)).unwrap();
    wanted.as_object_mut().unwrap().remove("headers");
    let left = out.properties.expiration().clone().unwrap();
    assert!((540_000..=600_000).contains(&left.as_str().parse::<u32>().unwrap()));
    (wanted["expiration"], wanted["user_id"]) = (json!(left), json!(null));
    assert_has(&serde_json::to_value(&out.properties).unwrap(), wanted);
    for (name, value) in [("tenant", "acme"), ("x-flowgate-user-id", &login)] {
        assert_eq!(out.header(name).as_deref(), Some(value));
    }
    assert!(out.header("CC").is_none() && out.header("x-flowgate-cc").is_some());
    assert_ne!(out.header("x-flowgate-batch").unwrap(), "forged");
    assert!(out.id().parse::<uuid::Uuid>().is_ok());
}

#[tokio::test]
async fn an_item_has_the_same_id_wherever_it_is_admitted() {
    let (first, second) = tokio::join!(Rig::start(), Rig::start());
    let messages = || [record("r", "a", json!({"v": 1})), record("r", "a", json!({"v": 2}))];
    let (first, second) = tokio::join!(first.pass(messages()), second.pass(messages()));
    assert_eq!([first[0].id(), first[1].id()], [second[0].id(), second[1].id()]);
    assert_ne!(first[0].id(), first[1].id());
}

#[tokio::test]
async fn many_workers_can_start_at_once() {
    let gate = Rig::bare(&[]);
    let workers = Vec::from_iter((0..5).map(|_| gate.spawn(&[])));
    for worker in &workers {
        worker.ready().await;
    }
    gate.bind_sink().await;
    gate.send(expect("r", json!({"records": 0}))).await;
    gate.event("flow.completed").await;
    assert_eq!(gate.count("audit WHERE kind = 'queue'").await, 0);
}

#[tokio::test]
async fn no_task_uses_an_exchange_that_a_slow_broker_has_yet_to_declare() {
    let (gate, proxy) = (Rig::bare(&[]), Proxy::to(&shared("AMQP_URL")).await);
    proxy.arm(Trap { after: &[b".notes"], arrives: false });
    let worker = gate.spawn(&[("AMQP_URL", &proxy.url)]);
    proxy.sprung().await;
    // It is ready once that declaration has timed out and another has been made.
    worker.ready().await;
    assert!(!worker.log().contains("NOT_FOUND"), "{}", worker.log());
}

#[tokio::test]
async fn a_worker_that_drains_strands_and_repeats_nothing() {
    let gate = Rig::idle(&[]).await;
    gate.send_all(numbered("r", 1..=8000)).await;
    let worker = gate.spawn(&[]);
    gate.through("flow.record").await;
    worker.terminate().await;
    assert_eq!(gate.count("outbox").await, 0);
    gate.add_worker().await;
    assert_eq!(gate.output().await.len(), 7999);
    assert_eq!(gate.count("audit WHERE outcome = 'duplicate'").await, 0);
}
