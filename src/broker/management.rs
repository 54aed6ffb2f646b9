//! The broker's HTTP API, for what AMQP cannot see: policies, versions and bindings.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use url::Url;

use super::{Hold, Names};
use crate::config::Config;

/// A queue obeys only its highest-priority policy, so one above all others shields it.
const SHIELD_PRIORITY: i64 = 1_000_000;

/// A client for one virtual host.
pub struct Management {
    http: Client,
    base: Url,
    login: (String, String),
    vhost: String,
    names: Names,
}

#[derive(Deserialize)]
struct Policy {
    name: String,
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: String,
    priority: i64,
    definition: Map<String, Value>,
}

impl Management {
    /// `None` unless `management_url` is set. Without a login of its own it uses the AMQP one.
    pub fn new(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(mut base) = config.management_url.all().first().cloned() else { return Ok(None) };
        let amqp = super::address(config.amqp_url.required("FLOWGATE_AMQP_URL")?)?;
        let user = amqp.authority.userinfo;
        let login = config.management_url.login().unwrap_or((user.username, user.password));
        let _ = (base.set_username(""), base.set_password(None));
        let mut http = Client::builder().timeout(Duration::from_secs(5));
        if let Some(pem) = &config.ca_pem {
            http = http.tls_certs_merge(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        Ok(Some(Self {
            http: http.build()?,
            base,
            login,
            vhost: amqp.vhost,
            names: Names::new(&config.namespace),
        }))
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        self.http.request(method, url).basic_auth(&self.login.0, Some(&self.login.1))
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> reqwest::Result<T> {
        self.request(Method::GET, path).send().await?.error_for_status()?.json().await
    }

    pub async fn version(&self) -> anyhow::Result<String> {
        let overview: Value = self.get(&["overview"]).await?;
        Ok(overview["rabbitmq_version"].as_str().context("the overview has no version")?.to_owned())
    }

    /// The queues and exchanges that are bound to `NS.out`.
    pub async fn consumers(&self) -> anyhow::Result<Vec<String>> {
        let path = ["exchanges", &self.vhost, &self.names.of(Names::OUTPUT), "bindings", "source"];
        let bindings: Vec<Value> = self.get(&path).await?;
        let mut names: Vec<_> =
            bindings.iter().filter_map(|b| b["destination"].as_str()).map(String::from).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Installs the shielding policy. Returns false if this user may not set policies.
    pub async fn shield(&self) -> anyhow::Result<bool> {
        let policy = json!({
            "pattern": format!("^{}(flows|commands|returns)$", self.names.of("hold.").replace('.', "\\.")),
            "apply-to": "queues",
            "priority": SHIELD_PRIORITY,
            "definition": { "overflow": "reject-publish", "dead-letter-strategy": "at-least-once" },
        });
        let path = ["policies", &self.vhost, &self.names.of("shield")];
        let response = self.request(Method::PUT, &path).json(&policy).send().await?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(false);
        }
        Ok(response.error_for_status().map(|_| true)?)
    }

    /// A sentence for each policy that would make a holding queue lose messages or release them unjudged.
    ///
    /// A queue's own page reports its policy only with statistics, seconds late or never. So this
    /// reads the policies and picks as the broker does, which also works before the queue exists.
    pub async fn hazards(&self) -> anyhow::Result<Vec<String>> {
        let mut hazards = Vec::new();
        for (kind, path) in [("policy", "policies"), ("operator policy", "operator-policies")] {
            let policies: Vec<Policy> = self.get(&[path, &self.vhost]).await?;
            for queue in Hold::ALL.map(|hold| self.names.of(hold.as_str())) {
                let matching: Vec<_> =
                    policies.iter().filter(|policy| policy.applies_to(&queue)).collect();
                // Among equal priorities the broker's choice is not defined.
                let highest = matching.iter().map(|policy| policy.priority).max();
                for policy in matching.iter().filter(|policy| Some(policy.priority) == highest) {
                    hazards.extend(
                        policy
                            .unsafe_key()
                            .map(|key| format!("{kind} {:?} sets {key} on {queue}", policy.name)),
                    );
                }
            }
        }
        Ok(hazards)
    }
}

impl Policy {
    fn applies_to(&self, queue: &str) -> bool {
        // A pattern that cannot be read here is taken to match: that errs toward refusing.
        let matches =
            fancy_regex::Regex::new(&self.pattern).and_then(|pattern| pattern.is_match(queue));
        matches!(self.apply_to.as_str(), "all" | "queues" | "quorum_queues")
            && matches.unwrap_or(true)
    }

    fn unsafe_key(&self) -> Option<&str> {
        let is_unsafe = |(key, value): &(&String, &Value)| match key.as_str() {
            "overflow" => *value != "reject-publish",
            "message-ttl" | "expires" | "delivery-limit" | "dead-letter-routing-key" => true,
            _ => false,
        };
        self.definition.iter().find(is_unsafe).map(|(key, _)| key.as_str())
    }
}
