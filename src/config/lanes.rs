//! The `[lanes.NAME]` tables.

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::message::{IdSource, Lane, LaneKind, PlainIdPart};
use crate::rules::Span;

const MOST_PARTITIONS: u16 = 64;
const LONGEST_NAME: usize = 40;

/// A lane beside the two that are built in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaneSettings {
    pub kind: LaneKind,
    #[serde(default)]
    pub from: Vec<Feed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<Vec<PlainIdPart>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    window: Option<Span>,
    #[serde(default = "one")]
    pub partitions: u16,
    #[serde(default)]
    pub partition_by: PartitionBy,
}

/// An exchange of the user's that feeds a lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    pub exchange: String,
    #[serde(default = "every_key")]
    pub key: String,
}

/// What decides a message's partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum PartitionBy {
    #[default]
    RoutingKey,
    Header(String),
}

fn one() -> u16 {
    1
}

fn every_key() -> String {
    "#".to_owned()
}

impl LaneSettings {
    /// The default suits producers that were written for the broker's deduplication plugin too.
    pub fn id(&self) -> &[PlainIdPart] {
        static DEFAULT: std::sync::LazyLock<[PlainIdPart; 1]> = std::sync::LazyLock::new(|| {
            let header = IdSource::Header("x-deduplication-header".to_owned());
            [PlainIdPart(vec![header, IdSource::MessageId])]
        });
        self.id.as_deref().unwrap_or(&*DEFAULT)
    }

    pub fn window(&self) -> Span {
        self.window.unwrap_or(Span::hours(24))
    }

    /// The lane itself, or each of its partitions.
    pub(crate) fn partitions(&self, name: &str) -> Vec<Lane> {
        let lane = |name: String| Lane { name: name.into(), kind: self.kind };
        match self.partitions {
            1 => vec![lane(name.to_owned())],
            count => (0..count).map(|number| lane(format!("{name}.{number}"))).collect(),
        }
    }

    pub(super) fn check(&self, name: &str, namespace: &Namespace) -> anyhow::Result<()> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        ensure!(
            (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_allowed),
            "a name has 1 to {LONGEST_NAME} letters, digits, dashes or underscores"
        );
        ensure!(
            !["flows", "commands", "cleanup", "dead"].contains(&name),
            "that name is built in: choose another"
        );
        ensure!(
            (1..=MOST_PARTITIONS).contains(&self.partitions),
            "partitions must be from 1 to {MOST_PARTITIONS}"
        );
        ensure!(
            self.kind == LaneKind::Plain || self.id.is_none() && self.window.is_none(),
            "only a plain lane has an id and a window; a flows lane follows the [flows] table"
        );
        ensure!(!self.id().is_empty(), "id is empty, so every message would be the same");
        ensure!(self.window().0.as_millis() > 0, "window must be above zero");
        for Feed { exchange, key } in &self.from {
            ensure!(!exchange.is_empty(), "from: nothing can be bound to the default exchange");
            ensure!(
                [exchange, key].iter().all(|text| text.len() <= 255 && !text.contains('\0')),
                "from: an exchange's name and a key have at most 255 bytes, and no NUL"
            );
            let own_output = match self.kind {
                LaneKind::Plain => format!("{namespace}.out.{name}"),
                _ => format!("{namespace}.out"),
            };
            ensure!(*exchange != own_output, "from: {exchange} is the lane's own output");
        }
        Ok(())
    }
}

impl TryFrom<String> for PartitionBy {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match IdSource::try_from(text.clone()) {
            Ok(IdSource::RoutingKey) => Ok(Self::RoutingKey),
            Ok(IdSource::Header(name)) => Ok(Self::Header(name)),
            _ => Err(format!("{text:?} is neither routing_key nor header:NAME")),
        }
    }
}

impl From<PartitionBy> for String {
    fn from(by: PartitionBy) -> Self {
        match by {
            PartitionBy::RoutingKey => IdSource::RoutingKey.into(),
            PartitionBy::Header(name) => IdSource::Header(name).into(),
        }
    }
}
