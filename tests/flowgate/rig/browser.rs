//! Headless Chromium, over WebDriver.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use serde_json::{Value, json};

use super::{eventually, free_port, http, program, until};

pub struct Browser {
    driver: Child,
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn open() -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let mut driver = Command::new(program("chromedriver", "chromium-driver"));
        let driver = driver
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let flags = "headless disable-gpu disable-quic no-first-run disable-background-networking \
            disable-component-update disable-sync window-size=1360,900";
        let mut args: Vec<_> = flags.split(' ').map(|flag| format!("--{flag}")).collect();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium will not start as root with its sandbox on.
        args.extend(
            (profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".to_owned()),
        );
        let mut browser =
            Self { driver, session: format!("http://127.0.0.1:{port}/session"), _profile: profile };
        let capabilities = json!({"capabilities": {"alwaysMatch": {"acceptInsecureCerts": true, "goog:chromeOptions": {"args": args}}}});
        let session = eventually("chromedriver", async || {
            browser.call(Method::POST, "", &capabilities).await
        })
        .await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        let response = http()
            .request(method, format!("{}{path}", self.session))
            .json(body)
            .send()
            .await
            .ok()?;
        Some(response.error_for_status().ok()?.json::<Value>().await.ok()?["value"].take())
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, &body).await.unwrap_or_else(|| panic!("{path} failed"))
    }

    /// Does something to an element, once it is there. A refresh may replace it meanwhile.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = async || {
            let found = self
                .call(
                    Method::POST,
                    "/element",
                    &json!({"using": "css selector", "value": selector}),
                )
                .await?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.call(Method::POST, &format!("/element/{element}/{action}"), &body).await
        };
        eventually(selector, attempt).await;
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn press(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys})).await;
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({})).await;
        self.press(selector, text).await;
    }

    pub async fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Waits until an element shows these words.
    pub async fn sees(&self, selector: &str, words: &str) {
        let text = json!({"script": "return document.querySelector(arguments[0])?.innerText ?? ''", "args": [selector]});
        let shows = async || {
            self.call(Method::POST, "/execute/sync", &text)
                .await
                .is_some_and(|text| text.as_str().unwrap().contains(words))
        };
        until(words, shows).await;
    }
}

impl Drop for Browser {
    /// The driver leads a process group of its own, which holds the browser.
    fn drop(&mut self) {
        Command::new("kill")
            .args(["-KILL", "--", &format!("-{}", self.driver.id())])
            .status()
            .unwrap();
        self.driver.wait().unwrap();
    }
}
