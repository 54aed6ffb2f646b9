//! Metrics, logs and traces.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn metrics_count_outcomes_under_bounded_labels() {
    let gate = Rig::start().await;
    let types = (0..80).map(|n| if n == 0 { "quo\"te\n".to_owned() } else { format!("type-{n}") });
    let commands =
        types.flat_map(|kind| [command("secret-agent", &kind), command("secret-agent", &kind)]);
    gate.pass(
        commands.chain(numbered("secret-run", [1, 1, 2])).chain([Message::raw("flow.page", "")]),
    )
    .await;
    for line in [
        r#"flowgate_messages_total{kind="record",outcome="forwarded"} 2"#,
        r#"flowgate_messages_total{kind="record",outcome="duplicate"} 1"#,
        r#"flowgate_command_duplicates_total{command_type="quo_te_"} 1"#,
        r#"flowgate_command_duplicates_total{command_type="other"} 30"#,
        r#"flowgate_dead_letters_total{reason="invalid"} 1"#,
        r#"flowgate_queue_depth{queue="flows"} 0"#,
        r#"flowgate_server_up{server="Redis"} 1"#,
        "flowgate_open_runs 1",
    ] {
        until(line, async || {
            gate.worker().get("/metrics").await.1.lines().any(|found| found == line)
        })
        .await;
    }
    assert!(!gate.worker().get("/metrics").await.1.contains("secret"));
    let log = gate.worker().log();
    assert!(log.lines().count() < 10, "no line for each message: {log}");
}

#[tokio::test]
async fn the_shipped_alerts_and_dashboard_use_only_metrics_that_exist() {
    let gate = Rig::with(&[("LANES__BULK__KIND", "flows")]).await;
    gate.pass([
        command("a", "x"),
        command("a", "x"),
        Message::raw("flow.page", ""),
        finished("r").and(json!({"abort": true})),
    ])
    .await;
    gate.worker().logged("cleaned up").await;
    let metrics = gate.worker().get("/metrics").await.1;
    for file in ["alerts.yaml", "grafana-dashboard.json"] {
        let text = std::fs::read_to_string(format!("k8s/components/monitoring/{file}")).unwrap();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names = Vec::from_iter(words.filter(|word| word.starts_with("flowgate_")));
        assert!(names.len() > 5, "{file}");
        for name in names {
            assert!(
                metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
                "{file} uses {name}"
            );
        }
    }
}

#[tokio::test]
async fn a_span_continues_the_messages_trace() {
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let store = received.clone();
    let collect = axum::routing::post(async move |body: axum::body::Bytes| {
        store.lock().unwrap().extend(body)
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/v1/traces", collect)).into_future(),
    );

    let gate = Rig::idle(&[]).await;
    let mut by_variables = gate.command(&[]);
    by_variables.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint).env("OTEL_SERVICE_NAME", "my-gate");
    let mut turned_off = gate.command(&[("OTLP_ENDPOINT", &endpoint)]);
    turned_off.env("OTEL_SDK_DISABLED", "true");
    // In protobuf these ids are the bytes of `AAAAAAAAAAAAAAAA` and `BBBBBBBB`.
    let traceparent = format!("00-{}-{}-01", "41".repeat(16), "42".repeat(8));
    for (command, service) in [
        (gate.command(&[("OTLP_ENDPOINT", &endpoint)]), "flowgate"),
        (by_variables, "my-gate"),
        (turned_off, ""),
    ] {
        let worker = Worker::spawn(command);
        let traced =
            page("r", format!("page {service}")).with_headers(json!({"traceparent": traceparent}));
        assert_eq!(gate.pass([traced]).await[0].header("traceparent").as_ref(), Some(&traceparent));
        worker.terminate().await;
        let spans =
            String::from_utf8_lossy(&std::mem::take(&mut *received.lock().unwrap())).into_owned();
        let parts = ["AAAAAAAAAAAAAAAA", "BBBBBBBB", "admit page", "forwarded", service];
        assert!(
            if service.is_empty() {
                spans.is_empty()
            } else {
                parts.iter().all(|part| spans.contains(part))
            },
            "{spans:?}"
        );
    }
}
