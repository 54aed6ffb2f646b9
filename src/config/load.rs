//! Layers the file, the environment and flags into a [`Config`].

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use figment::Figment;
use figment::providers::{Format, Serialized, Toml};
use figment::value::Value;
use tracing_subscriber::filter::{EnvFilter, LevelFilter};

use super::Config;
use super::urls::read_secret;
use crate::rules::Span;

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
        // Kubernetes sets FLOWGATE_PORT and the like for a Service of that name, so strangers are
        // passed over. One that starts like a table is a slip, and is kept so that it is refused.
        let is_ours = |key: &str| {
            let table = key.split(['.', '_']).next().and_then(|name| known.get(name));
            known.get(key).is_some() || table.is_some_and(serde_json::Value::is_object)
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let key = dotted(name.to_str()?.strip_prefix("FLOWGATE_")?);
            (is_ours(&key) && !value.is_empty())
                .then(|| (key, value.to_string_lossy().into_owned()))
        });
        let file = std::env::var_os("FLOWGATE_CONFIG").filter(|path| !path.is_empty());
        Self { file: file.map(PathBuf::from), values: variables.collect() }
    }

    /// Gives a setting a value, which overrides the file and the variables.
    pub fn set(&mut self, key: &str, value: &str) -> &mut Self {
        self.values.push((key.to_owned(), value.to_owned()));
        self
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
            let is_in_table = key.contains('.') || key == "lanes";
            let value = match is_in_table && text.starts_with(['[', '{']) {
                true => Figment::from(Toml::string(&format!("value = {text}")))
                    .find_value("value")
                    .map_err(|_| {
                        anyhow!("bad setting {key}: it is not an inline TOML list or table")
                    })?,
                false => Value::from(text.as_str()),
            };
            layers = layers.merge(Serialized::default(key, value));
        }
        let mut config: Config = layers.extract_lossy().map_err(describe)?;
        config.finish()?;
        Ok(config)
    }
}

/// A variable's name as a key. A part in mixed case is a flow or a command type, and keeps it.
fn dotted(name: &str) -> String {
    let part = |part: &str| {
        if part.contains(char::is_lowercase) { part.to_owned() } else { part.to_lowercase() }
    };
    Vec::from_iter(name.split("__").map(part)).join(".")
}

fn describe(error: figment::Error) -> anyhow::Error {
    // A TOML syntax error quotes its line, which may hold a password.
    let text = error.kind.to_string();
    let lines: Vec<_> = text.lines().filter(|line| !line.contains(" |")).collect();
    match error.path.join(".") {
        key if key.is_empty() => anyhow!("bad settings file: {}", lines.join(": ")),
        key if key == "token" => anyhow!("bad setting token: it must be a string"),
        key if text.contains("://") => anyhow!("bad setting {key}: it has the wrong type"),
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
        EnvFilter::try_new(&self.log).context("bad setting log")?;
        // A filter would read any other word as the one module to log, and log nothing.
        let is_level = self.log.parse::<LevelFilter>().is_ok();
        ensure!(
            is_level || self.log.contains('='),
            "bad setting log: use error, warn, info, debug or MODULE=LEVEL"
        );
        for (key, span) in [
            ("redis_ttl", self.redis_ttl),
            ("flows.stall_after", self.flows.stall_after),
            ("flows.expire_after", self.flows.expire_after),
            ("commands.retention", self.commands.retention),
            ("audit.retention", self.audit.retention),
            ("cleanup.interval", self.cleanup.interval),
            ("cleanup.max_time", self.cleanup.max_time),
        ] {
            ensure!(span.0.as_millis() > 0, "bad setting {key}: it must be above zero");
        }
        for (name, lane) in &self.lanes {
            lane.check(name, &self.namespace)
                .with_context(|| format!("bad setting lanes.{name}"))?;
        }
        let commands = &self.commands;
        ensure!(
            commands.timeout != Some(Span::seconds(0)),
            "bad setting commands.timeout: leave it out to turn it off"
        );
        let mut types =
            commands.windows.keys().chain(&commands.checked_types).chain(&commands.critical_types);
        if let Some(name) = types.find(|name| name.contains('*')) {
            bail!("bad setting commands: the type {name:?} has a *, but types are matched exactly");
        }
        Ok(())
    }
}
