//! Broker policies that would undo the hand-off.

use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::*;

pub async fn manage(servers: &Servers, method: Method, path: &str, body: Value) -> String {
    let request = http().request(method, format!("{}/api/{path}", servers.url("MANAGEMENT")));
    request
        .basic_auth("guest", Some("guest"))
        .json(&body)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .text()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_worker_shields_the_holding_queues_or_refuses_to_admit() {
    let servers = Servers::with(&["rabbitmq"]).await;
    let policy = |key: &str, value: Value| json!({"pattern": "^(?!amq\\.).*hold", "apply-to": "queues", "priority": 5, "definition": {key: value}});
    manage(&servers, Method::DELETE, "policies/%2f/flowgate-shield", json!({})).await;
    manage(&servers, Method::PUT, "policies/%2f/short-lived", policy("message-ttl", json!(1)))
        .await;
    let (amqp, management) = (servers.url("AMQP"), servers.url("MANAGEMENT"));
    let gate = Rig::idle(&[("AMQP_URL", &amqp)]).await;
    let doctor =
        async || Ran::of(gate.command(&[("MANAGEMENT_URL", &management)]), ["doctor"], "").await;
    doctor().await.expect(1).says(r#"policy "short-lived" sets message-ttl"#);

    // A user who may read policies but not set them.
    manage(
        &servers,
        Method::PUT,
        "users/reader",
        json!({"password": "secret", "tags": "monitoring"}),
    )
    .await;
    manage(
        &servers,
        Method::PUT,
        "permissions/%2f/reader",
        json!({"configure": "", "write": "", "read": ""}),
    )
    .await;
    let reader = gate.spawn(&[("MANAGEMENT_URL", &management.replace("://", "://reader:secret@"))]);
    gate.send_all(numbered("r", [1])).await;
    reader.unready("short-lived").await;
    assert_eq!(gate.count("audit").await, 0);
    reader.terminate().await;

    let worker = gate.spawn(&[("MANAGEMENT_URL", &management)]);
    assert_eq!(gate.output().await.len(), 1);
    doctor().await.expect(0).says("none endangers").says(&gate.name("sink"));
    let effective = async || {
        manage(&servers, Method::GET, &format!("queues/%2f/{}", gate.name("hold.flows")), json!({}))
            .await
    };
    until("the broker to agree", async || {
        effective().await.contains(&format!(r#""policy":"{}""#, gate.name("shield")))
    })
    .await;

    // No shield stops an operator policy.
    manage(
        &servers,
        Method::PUT,
        "operator-policies/%2f/tidy",
        policy("expires", json!(3_600_000)),
    )
    .await;
    worker.unready(r#"operator policy "tidy" sets expires"#).await;
    manage(&servers, Method::DELETE, "operator-policies/%2f/tidy", json!({})).await;
    worker.ready().await;
}
