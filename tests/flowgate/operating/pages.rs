//! The dashboard in a real browser, when things go wrong around it.

use serde_json::json;

use crate::rig::browser::Browser;
use crate::rig::proxy::Proxy;
use crate::rig::*;

#[tokio::test]
async fn a_page_that_cannot_refresh_says_so_and_recovers() {
    let (database, listen) =
        (Proxy::to(&shared("DATABASE_URL")).await, format!("127.0.0.1:{}", free_port()));
    let gate = Rig::bare(&[("LISTEN", &listen)]);
    let with_token = |token| gate.spawn(&[("DATABASE_URL", &database.url), ("TOKEN", token)]);
    let worker = with_token("first");
    worker.ready().await;
    gate.bind_sink().await;
    let browser = Browser::open().await;
    browser.visit(&format!("http://{listen}/dead-letters")).await;
    assert_eq!(
        browser.eval("document.querySelector('nav')").await,
        json!(null),
        "it waits for the token"
    );

    database.refuse();
    browser.visit(&format!("http://anyone:first@{listen}/dead-letters")).await;
    browser.sees("#failure", "PostgreSQL").await;
    database.cut();
    browser.sees("#content", "No dead letters").await;
    gate.send(Message::raw("flow.page", "")).await;
    browser.click("button.danger").await;
    browser.post("/alert/dismiss", json!({})).await;
    gate.send(Message::raw("flow.page", "second")).await;
    browser.sees("#content", "second").await;

    database.refuse();
    browser.sees("#stale", "This page is stale").await;
    database.cut();
    until("the notice to go", async || {
        browser.eval("document.getElementById('stale').hidden").await == true
    })
    .await;
    worker.terminate().await;
    let _worker = with_token("second");
    browser.sees("#stale", "The token has changed").await;
}

#[tokio::test]
async fn a_long_replay_goes_on_when_the_page_is_left_and_shows_its_progress() {
    let gate = Rig::start().await;
    gate.delete_sink().await;
    gate.send_all(numbered("r", 1..=3000)).await;
    until("the letters", async || gate.count("dead_letters").await == 3000).await;
    gate.bind_sink().await;
    let (worker, mut database) = (gate.worker(), gate.database().await);
    sqlx::raw_sql("BEGIN; SELECT FROM dead_letters WHERE id = 2500 FOR UPDATE")
        .execute(&mut database)
        .await
        .unwrap();

    let post = http().post(worker.url("/dead-letters?reason=unroutable").await);
    let post =
        post.header("content-type", "application/x-www-form-urlencoded").body("action=replay");
    let shows =
        async |path, words| until(words, async || worker.get(path).await.1.contains(words)).await;
    let started = until("the change", async || gate.count("changes").await == 1);
    tokio::select! { _ = post.send() => {}, () = started => {} }
    shows("/dead-letters", "2,000 of 3,000").await;
    drop(database);
    shows("/changes/1", "forwarded").await;
    assert_eq!(gate.amqp.depth(&gate.name("sink")).await, 3000);
}

#[tokio::test]
async fn a_phone_a_long_id_a_pasted_search_and_the_back_button_all_work() {
    let gate = Rig::start().await;
    let long = "x".repeat(140);
    let body = format!("{{\n  \"flow_id\": \"{long}\",\n  \"record_id\": \"{long}\"\n}}\n");
    gate.pass([Message::raw("flow.recrod", body.clone())]).await;
    let (browser, worker) = (Browser::open().await, gate.worker());
    let phone = json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    browser
        .post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": phone}),
        )
        .await;
    let fits = async |path: &str| {
        browser.visit(&worker.url(path).await).await;
        let beyond = "[...document.querySelectorAll('main :is(a, button, input, td)')].filter(one => one.getBoundingClientRect().right > 375)";
        assert_eq!(
            browser.eval(&format!("{beyond}.map(one => one.outerHTML)")).await,
            json!([]),
            "{path}"
        );
    };
    fits("/dead-letters").await;
    fits("/dead-letters/1").await;

    browser.fill("input[name=routing_key]", "flow.record").await;
    browser.click("button.primary").await;
    browser.sees("table", "forwarded").await;
    assert_eq!(
        gate.pass([Message::raw("flow.record", body.clone())]).await[0].body,
        body.as_bytes()
    );
    browser.post("/back", json!({})).await;
    browser.sees("table", "forwarded").await;

    for path in ["/", "/runs", &format!("/run?flow_id={long}"), "/lanes", "/audit"] {
        fits(path).await;
    }
    browser.fill("input[name=id]", &format!("{long} \n")).await;
    until("the search", async || browser.eval("location.search").await != "").await;
    browser.click("a.forget").await;
    browser.click("button.primary").await;
    browser.sees("h1", "Forgotten").await;
    assert_eq!(gate.pass([Message::raw("flow.record", body)]).await.len(), 1);
}
