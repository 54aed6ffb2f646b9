//! The broker's HTTP API.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Ran, Rig, http, shared};

pub async fn manage(url: &str, method: Method, path: &str, body: Value) -> String {
    let request = http().request(method, format!("{url}/api/{path}"));
    let response = request.basic_auth("guest", Some("guest")).json(&body).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

impl Rig {
    /// Sets a policy of the shared broker on the queues whose names, after the namespace, match.
    pub async fn set_policy(&self, name: &str, pattern: &str, priority: i32, definition: Value) {
        let pattern = format!("^{}\\.{pattern}", self.ns);
        let policy = json!({"pattern": pattern, "apply-to": "queues", "priority": priority, "definition": definition});
        let path = format!("policies/%2f/{}", self.name(name));
        manage(&shared("MANAGEMENT_URL"), Method::PUT, &path, policy).await;
    }

    /// `doctor`, with the shared broker's HTTP API.
    pub async fn doctor(&self) -> Ran {
        let command = self.command(&[("MANAGEMENT_URL", &shared("MANAGEMENT_URL"))]);
        Ran::of(command, ["doctor", "--json"], "").await
    }

    /// The namespace's queues on the shared broker whose names, after the namespace, start so.
    pub async fn queues_named(&self, start: &str) -> Vec<String> {
        self.named("queues", start).await
    }

    /// The same for `queues` or `exchanges`.
    pub async fn named(&self, kind: &str, start: &str) -> Vec<String> {
        let path = format!("{kind}/%2f?columns=name");
        let listed = manage(&shared("MANAGEMENT_URL"), Method::GET, &path, json!({})).await;
        let all: Vec<Value> = serde_json::from_str(&listed).unwrap();
        let names = all.iter().map(|one| one["name"].as_str().unwrap().to_owned());
        names.filter(|name| name.starts_with(&self.name(start))).collect()
    }
}
