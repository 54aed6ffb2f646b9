//! Running totals, so that statistics never read the audit trail.

use std::collections::BTreeMap;

use sqlx::query_file;

use super::audit::About;
use super::stores::StatisticsStore;
use super::{Write, column};
use crate::fault::Result;
use crate::message::LaneName;

/// A message that was forwarded, or dropped as a duplicate.
pub struct Counted<'a> {
    pub lane: &'a LaneName,
    pub about: &'a About<'a>,
    pub is_duplicate: bool,
}

impl<'a> Counted<'a> {
    fn sources(&self) -> (&'a LaneName, [(Dimension, Option<&'a str>); 3]) {
        let About { flow_id, command_type, agent_id, .. } = self.about;
        let sources = [
            (Dimension::Flow, flow_id.as_deref()),
            (Dimension::CommandType, command_type.as_deref()),
            (Dimension::Agent, agent_id.as_deref()),
        ];
        (self.lane, sources)
    }
}

/// What messages are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Lane,
    Flow,
    CommandType,
    Agent,
}

impl Dimension {
    pub(super) fn stored(self) -> &'static str {
        match self {
            Self::Lane => "traffic",
            Self::Flow => "flow",
            Self::CommandType => "command_type",
            Self::Agent => "agent",
        }
    }
}

impl StatisticsStore<'_, Write> {
    pub async fn add(self, messages: &[Counted<'_>]) -> Result<()> {
        let mut totals: BTreeMap<(&str, &str, &str), [i64; 2]> = BTreeMap::new();
        for alike in messages.chunk_by(|a, b| a.sources() == b.sources()) {
            let duplicates = alike.iter().filter(|message| message.is_duplicate).count() as i64;
            let (lane, sources) = alike[0].sources();
            let by_lane = (Dimension::Lane, Some(lane.whole()));
            for (dimension, name) in [by_lane].into_iter().chain(sources) {
                // A row for each agent that was sent anything would outgrow the commands themselves.
                let forwarded =
                    if dimension == Dimension::Agent { 0 } else { alike.len() as i64 - duplicates };
                if let Some(name) = name.filter(|_| forwarded + duplicates > 0) {
                    let total =
                        totals.entry((lane.as_str(), dimension.stored(), name)).or_default();
                    *total = [total[0] + forwarded, total[1] + duplicates];
                }
            }
        }
        if totals.is_empty() {
            return Ok(());
        }
        let totals = Vec::from_iter(totals);
        query_file!(
            "src/ledger/sql/tallies/add.sql",
            column(&totals, |((lane, ..), _)| *lane) as Vec<&str>,
            column(&totals, |((_, dimension, _), _)| *dimension) as Vec<&str>,
            column(&totals, |((.., name), _)| *name) as Vec<&str>,
            &column(&totals, |(_, counts)| counts[0]),
            &column(&totals, |(_, counts)| counts[1]),
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}
