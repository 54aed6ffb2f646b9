//! Settings, parsed and checked once.

mod lanes;
mod load;
mod sweep;
mod urls;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use lanes::{Feed, LaneSettings, PartitionBy};
pub use load::Sources;
pub use sweep::{KeyPattern, Piece, SweepConnection};
pub use urls::{Secret, Unset, Urls};

use crate::message::{Ignored, Lane, LaneKind, LaneName, Shape, Shapes};
pub use crate::rules::{CommandSettings, FlowOverrides, FlowSettings, LogLevel, PerFlow, Span};

/// Every setting. docs/configuration.md describes each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub amqp_url: Urls,
    pub redis_url: Urls,
    pub database_url: Urls,
    pub management_url: Urls,
    pub amqp_password_file: Option<PathBuf>,
    pub redis_password_file: Option<PathBuf>,
    pub database_password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub namespace: Namespace,
    pub listen: SocketAddr,
    pub token: Secret,
    pub token_file: Option<PathBuf>,
    pub delivery: Delivery,
    pub migrate: bool,
    pub redis_ttl: Span,
    pub log: String,
    pub otlp_endpoint: Urls,
    pub flows: FlowSettings,
    pub commands: CommandSettings,
    pub lanes: BTreeMap<String, LaneSettings>,
    pub audit: AuditSettings,
    pub cleanup: CleanupSettings,
    /// The contents of `ca_file`.
    #[serde(skip)]
    pub ca_pem: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            amqp_url: Urls::default(),
            redis_url: Urls::default(),
            database_url: Urls::default(),
            management_url: Urls::default(),
            amqp_password_file: None,
            redis_password_file: None,
            database_password_file: None,
            ca_file: None,
            namespace: Namespace("flowgate".to_owned()),
            listen: ([127, 0, 0, 1], 8477).into(),
            token: Secret::default(),
            token_file: None,
            delivery: Delivery::Exact,
            migrate: true,
            redis_ttl: Span::hours(1),
            log: "info".to_owned(),
            otlp_endpoint: Urls::default(),
            flows: FlowSettings::default(),
            commands: CommandSettings::default(),
            lanes: BTreeMap::new(),
            audit: AuditSettings::default(),
            cleanup: CleanupSettings::default(),
            ca_pem: None,
        }
    }
}

impl Config {
    /// The settings that decide outcomes and retention. Workers store them, so that an operator's
    /// terminal judges a replay as they would. They hold no secret.
    pub(crate) fn rules(&self) -> serde_json::Value {
        let cleanup = serde_json::json!({ "patterns": self.cleanup.patterns });
        serde_json::json!({
            "flows": self.flows,
            "commands": self.commands,
            "lanes": self.lanes,
            "audit": self.audit,
            "cleanup": cleanup,
        })
    }

    pub(crate) fn added_lane(&self, name: &str) -> Result<&LaneSettings, Unset> {
        self.lanes.get(name).ok_or_else(|| Unset(format!("lanes.{name}")))
    }

    /// Whether a worker with these settings takes part in a lane.
    pub(crate) fn serves(&self, lane: &LaneName) -> bool {
        lane.is_built_in() || self.lanes.contains_key(lane.whole())
    }

    /// A lane or partition. One that these settings lack counts as plain, so that nothing is read into its messages.
    pub(crate) fn lane(&self, name: LaneName) -> Lane {
        if let Some(lane) = Lane::BUILT_IN.into_iter().find(|lane| lane.name == name) {
            return lane;
        }
        let kind = self.lanes.get(name.whole()).map_or(LaneKind::Plain, |settings| settings.kind);
        Lane { name, kind }
    }
}

impl Shapes for Config {
    fn flow(&self, flow_id: &str) -> Shape<'_> {
        self.flows.of(flow_id).shape
    }

    fn ignored_params(&self) -> &[Ignored] {
        &self.commands.ignore
    }
}

/// How records and pages reach `NS.out`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// Leaving receipts: never lost, never repeated.
    Exact,
    /// Straight out: never lost, but repeated after a crash.
    Direct,
}

/// The `[audit]` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditSettings {
    pub retention: Span,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { retention: Span::hours(30 * 24) }
    }
}

/// The `[cleanup]` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CleanupSettings {
    pub interval: Span,
    pub batch_size: NonZeroU32,
    pub max_time: Span,
    pub compact: bool,
    pub connections: Vec<SweepConnection>,
    pub patterns: Vec<KeyPattern>,
}

impl Default for CleanupSettings {
    fn default() -> Self {
        Self {
            interval: Span::seconds(60),
            batch_size: const { NonZeroU32::new(5000).unwrap() },
            max_time: Span::seconds(300),
            compact: true,
            connections: Vec::new(),
            patterns: Vec::new(),
        }
    }
}

/// A name that is safe as it stands in AMQP names, Redis keys and a quoted SQL identifier.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Namespace(String);

impl TryFrom<String> for Namespace {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if !(1..=63).contains(&name.len()) || !name.chars().all(allowed) {
            Err("use 1 to 63 letters, digits, dots, dashes or underscores")
        } else if name.starts_with("pg_") || name.split('.').next() == Some("amq") {
            Err("PostgreSQL reserves pg_ and RabbitMQ reserves amq")
        } else {
            Ok(Self(name))
        }
    }
}

impl std::fmt::Display for Namespace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
