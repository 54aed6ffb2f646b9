//! The broker's HTTP API, for what AMQP cannot see: arguments, policies and bindings.

use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use url::Url;

use super::Names;
use super::policies::{InputQueue, Policy};
use crate::config::Config;
use crate::message::Queue;

/// A client for one virtual host.
pub struct Management {
    http: Client,
    base: Url,
    login: (String, String),
    vhost: String,
    names: Names,
}

#[derive(Deserialize)]
struct QueuePage {
    arguments: Map<String, Value>,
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

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> reqwest::Result<T> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        let request = self.http.get(url).basic_auth(&self.login.0, Some(&self.login.1));
        let answer = async { request.send().await?.error_for_status()?.json().await };
        // The URL's query may hold a password.
        answer.await.map_err(reqwest::Error::without_url)
    }

    /// The queues and exchanges that are bound to an exchange, by its full name.
    pub async fn consumers(&self, exchange: &str) -> anyhow::Result<Vec<String>> {
        let path = ["exchanges", &self.vhost, exchange, "bindings", "source"];
        let bindings: Vec<Value> = self.get(&path).await?;
        let mut names: Vec<_> =
            bindings.iter().filter_map(|b| b["destination"].as_str()).map(String::from).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Those of the input queues that exist, each with the policies that it obeys.
    pub async fn input_queues(&self, inputs: &[Queue]) -> anyhow::Result<Vec<InputQueue>> {
        let policies: Vec<Policy> = self.get(&["policies", &self.vhost]).await?;
        let operator_policies: Vec<Policy> = self.get(&["operator-policies", &self.vhost]).await?;
        let mut queues = Vec::new();
        for name in inputs.iter().map(|queue| self.names.of_queue(queue)) {
            match self.get(&["queues", &self.vhost, &name]).await {
                Ok(QueuePage { arguments }) => {
                    queues.push(InputQueue::new(name, arguments, &policies, &operator_policies));
                }
                Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(queues)
    }

    pub fn vhost(&self) -> &str {
        &self.vhost
    }
}
