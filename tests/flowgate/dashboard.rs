//! The dashboard in a real browser, and who may use it.

use serde_json::{Value, json};

use crate::rig::browser::Browser;
use crate::rig::*;

const MARKUP: &str = "</textarea><img src=x onerror=document.title='owned'>";

#[tokio::test]
async fn an_operator_finds_a_dead_letter_edits_it_and_sees_its_run_complete() {
    let gate = Rig::start().await;
    let bad = record(MARKUP, "", json!({"seq": 2, "record_id": [MARKUP]}));
    gate.pass(
        numbered(MARKUP, [1, 3]).into_iter().chain([bad, expect(MARKUP, json!({"records": 3}))]),
    )
    .await;
    let browser = Browser::open().await;
    browser.visit(&gate.worker().url("/").await).await;
    browser.press("body", "2").await;
    browser.sees("#content", "1 record missing · 1 dead letter").await;
    browser.click("#content a[href*='flow_id=f']").await;
    browser.sees("#content", "seq 2 not seen").await;
    browser.click("a.primary").await;
    browser.click("a.letter").await;
    browser.sees("dl", MARKUP).await;
    assert_eq!(browser.eval("document.querySelectorAll('main img').length").await, 0);

    browser.fill("textarea", "{").await;
    browser.click("button.primary").await;
    browser.sees("[role=alert]", "not valid JSON").await;
    browser
        .fill("textarea", &json!({"flow_id": "f", "run_id": MARKUP, "seq": 2}).to_string())
        .await;
    browser.click("button.primary").await;
    browser.sees("table", "forwarded").await;
    browser.click("#run a").await;
    browser.sees("#state", "completed").await;
    assert_eq!(keys(&gate.output().await), ["flow.record", "flow.completed"]);

    browser.press("body", "4").await;
    browser.sees("#content", "No dead letters").await;
    gate.pass([Message::raw("flow.page", ""), Message::raw("flow.page", "")]).await;
    browser.sees("#content", "the body is empty").await;
    browser.click("button.danger").await;
    browser.post("/alert/accept", json!({})).await;
    browser.sees("table", "discarded").await;
    assert_eq!(gate.count("dead_letters").await, 0);

    let background = "getComputedStyle(document.body).backgroundColor";
    let before = browser.eval(background).await;
    browser.click("#theme").await;
    assert_ne!(browser.eval(background).await, before);
}

#[tokio::test]
async fn every_page_shows_message_text_as_text() {
    let gate = Rig::start().await;
    let hostile = json!({"flow_id": MARKUP, "run_id": MARKUP, "record_id": MARKUP, "agent_id": MARKUP, "command_type": MARKUP});
    gate.pass(
        [
            "flow.record",
            "flow.record",
            "command.request",
            "command.request",
            "flow.page",
            "flow.finished",
        ]
        .map(|key| Message::new(key, hostile.clone())),
    )
    .await;
    until("the cleanup request", async || gate.count("cleanups").await == 1).await;
    for path in [
        "/",
        "/runs?flow=&state=",
        "/commands",
        "/audit",
        "/cleanups",
        "/dead-letters",
        "/dead-letters/1",
    ] {
        let (status, html) = gate.worker().get(path).await;
        assert!(
            status == 200 && html.contains("&lt;img src=x") && !html.contains("<img src=x"),
            "{path}: {status}"
        );
    }
    for (path, status) in [
        ("/dead-letters/9", 404),
        ("/nowhere", 404),
        ("/runs?state=odd", 400),
        ("/audit?id=%00", 400),
    ] {
        assert_eq!(gate.worker().get(path).await.0, status, "{path}");
    }
}

#[tokio::test]
async fn the_api_does_what_the_command_line_does() {
    let gate = Rig::start().await;
    gate.pass([
        Message::raw("flow.record", "{"),
        Message::raw("flow.page", "{"),
        expect("r", json!({"records": 1})),
    ])
    .await;
    let worker = gate.worker();
    for (path, words) in [
        ("dead-letters", "dlq list"),
        ("dead-letters/summary", "dlq list --summary"),
        ("runs?flow=f", "runs list --flow f"),
        ("audit", "audit"),
        ("commands", "commands list"),
    ] {
        let answer: Value =
            serde_json::from_str(&worker.get(&format!("/api/{path}")).await.1).unwrap();
        assert_eq!(answer, json!(gate.json(words).await), "{path}");
    }
    let post = async |path: &str, body: Value| {
        http().post(worker.url(path).await).json(&body).send().await.unwrap().status()
    };
    assert_eq!(post("/api/dead-letters/discard", json!({})).await, 400);
    assert_eq!(
        post("/api/dead-letters/discard", json!({"reason": "invalid", "flw": "f"})).await,
        422
    );
    assert_eq!(
        post("/api/dead-letters/replay", json!({"ids": [1], "body": r#"{"flow_id": "f"}"#})).await,
        200
    );
    assert_eq!(post("/api/run/complete?flow_id=f&run=r", json!({})).await, 400);
    assert_eq!(post("/api/run/complete?flow_id=f&run_id=r", json!({})).await, 200);
    assert_eq!(keys(&gate.output().await), ["flow.record", "flow.completed"]);
    assert_eq!(post("/api/dead-letters/discard", json!({"all": true})).await, 200);
    assert_eq!(gate.count("dead_letters").await, 0);
}

#[tokio::test]
async fn another_site_can_neither_read_nor_post() {
    let gate = Rig::start().await;
    gate.pass([Message::raw("flow.record", "{")]).await;
    let url = gate.worker().url("/dead-letters/1").await;
    let rebound = http().get(&url).header("host", "evil.example").send().await.unwrap();
    assert_eq!(rebound.status(), 403);
    let read = http().get(&url).header("origin", "https://evil.example").send().await.unwrap();
    assert!(!read.headers().contains_key("access-control-allow-origin"));
    assert!(
        read.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
    for (name, value) in [
        ("origin", "https://evil.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        let post = http()
            .post(&url)
            .header(name, value)
            .header("content-type", "application/x-www-form-urlencoded");
        assert_eq!(
            post.body("action=discard").send().await.unwrap().status(),
            403,
            "{name}: {value}"
        );
    }
    assert_eq!(gate.count("dead_letters").await, 1);
}

#[tokio::test]
async fn a_token_guards_all_but_health_and_metrics() {
    let gate = Rig::with(&[("TOKEN", "[12:34]")]).await;
    for (path, status) in [("/", 401), ("/api/stats", 401), ("/healthz", 200), ("/metrics", 200)] {
        assert_eq!(gate.worker().get(path).await.0, status, "{path}");
    }
    let url = gate.worker().url("/api/stats").await;
    let get = || http().get(&url).header("host", "flowgate.example");
    for (request, status) in [
        (get().bearer_auth("[12:34]"), 200),
        (get().basic_auth("", Some("[12:34]")), 200),
        (get().bearer_auth("[12:35]"), 401),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}
