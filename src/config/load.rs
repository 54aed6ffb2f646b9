//! Layers the file, the environment and flags into a [`Config`].

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use figment::Figment;
use figment::providers::{Format, Serialized, Toml};
use figment::value::Value;

use super::urls::read_secret;
use super::{Config, Delivery};

/// Where settings come from, weakest first.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// Dotted keys with their text, such as `("commands.window", "10m")`. Later ones win.
    pub values: Vec<(String, String)>,
}

impl Sources {
    /// `FLOWGATE_CONFIG` and the other `FLOWGATE_*` variables.
    pub fn from_env() -> Self {
        let known = serde_json::to_value(Config::default()).unwrap_or_default();
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let key = name.to_str()?.strip_prefix("FLOWGATE_")?.to_lowercase().replace("__", ".");
            // Kubernetes sets FLOWGATE_PORT and the like for a Service of that name.
            known.get(key.split('.').next()?)?;
            Some((key, value.to_string_lossy().into_owned())).filter(|(_, value)| !value.is_empty())
        });
        let file = std::env::var_os("FLOWGATE_CONFIG").filter(|path| !path.is_empty());
        Self { file: file.map(PathBuf::from), values: variables.collect() }
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        self.load_over(Figment::new())
    }

    /// Like [`load`](Self::load), with the workers' stored rules in place of the defaults.
    pub(crate) fn load_with(&self, rules: serde_json::Value) -> anyhow::Result<Config> {
        self.load_over(Figment::from(Serialized::defaults(rules)))
    }

    fn load_over(&self, mut layers: Figment) -> anyhow::Result<Config> {
        if let Some(path) = &self.file {
            let text = std::fs::read_to_string(path)
                .with_context(|| format!("cannot read the settings in {}", path.display()))?;
            layers = layers.merge(Toml::string(&text));
        }
        for (key, text) in &self.values {
            // Only tables hold lists and maps. A token may well start with a bracket.
            let value = match text.starts_with(['[', '{']) && key.contains('.') {
                true => text.parse().unwrap_or_else(|never| match never {}),
                false => Value::from(text.as_str()),
            };
            layers = layers.merge(Serialized::default(key, value));
        }
        let mut config: Config = layers.extract_lossy().map_err(describe)?;
        config.finish()?;
        Ok(config)
    }
}

fn describe(error: figment::Error) -> anyhow::Error {
    // A TOML syntax error quotes its line, which may hold a password.
    let text = error.kind.to_string();
    let lines: Vec<_> = text.lines().filter(|line| !line.contains(" |")).collect();
    match error.path.join(".") {
        key if key.is_empty() => anyhow!("bad settings file: {}", lines.join(": ")),
        key if key == "token" => anyhow!("bad setting token: it must be a string"),
        key => anyhow!("bad setting {key}: {}", lines.join(": ")),
    }
}

const REDIS: [&str; 6] =
    ["redis", "rediss", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster"];

impl Config {
    /// Reads the files that settings name, and checks what types cannot.
    fn finish(&mut self) -> anyhow::Result<()> {
        self.amqp_url.check("amqp_url", &["amqp", "amqps"], self.amqp_password_file.as_deref())?;
        self.redis_url.check("redis_url", &REDIS, self.redis_password_file.as_deref())?;
        let password = self.database_password_file.as_deref();
        self.database_url.check("database_url", &["postgres", "postgresql"], password)?;
        self.management_url.check("management_url", &["http", "https"], None)?;
        self.otlp_endpoint.check("otlp_endpoint", &["http", "https"], None)?;
        for connection in &mut self.cleanup.connections {
            if connection.url.all().is_empty() {
                connection.url = self.redis_url.clone();
            }
            connection.url.check(
                "cleanup.connections.url",
                &REDIS,
                connection.password_file.as_deref(),
            )?;
        }
        ensure!(
            self.cleanup.patterns.is_empty() == self.cleanup.connections.is_empty(),
            "cleanup.patterns and cleanup.connections need each other: set both or neither"
        );
        if let Some(path) = &self.token_file {
            self.token = read_secret(path).context("token_file")?;
        }
        self.ca_pem = self
            .ca_file
            .as_deref()
            .map(read_secret)
            .transpose()
            .context("ca_file")?
            .map(|pem| pem.0);
        tracing_subscriber::EnvFilter::try_new(&self.log).context("bad setting log")?;
        for (key, span) in [
            ("redis_ttl", self.redis_ttl),
            ("flows.stall_after", self.flows.stall_after),
            ("flows.expire_after", self.flows.expire_after),
            ("commands.retention", self.commands.retention),
            ("audit.retention", self.audit.retention),
            ("cleanup.interval", self.cleanup.interval),
            ("cleanup.max_time", self.cleanup.max_time),
            ("cleanup.verdict_retention", self.cleanup.verdict_retention),
        ] {
            ensure!(span.0.as_millis() > 0, "bad setting {key}: it must be above zero");
        }
        Ok(())
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.delivery == Delivery::Direct
    }
}
