//! Reads the audit trail.

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::stores::AuditStore;
use super::{Listed, Window};
use crate::fault::Result;
use crate::message::RunName;
use crate::rules::{Outcome, Span};

/// The original of a duplicate is looked for among this many earlier rows of its id.
const ROWS_SEARCHED: i64 = 200_000;

/// A row of the audit trail.
#[derive(Clone, Debug, Serialize)]
pub struct AuditRow {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub kind: String,
    pub outcome: Outcome,
    pub reason: String,
    pub subject: Option<String>,
    #[serde(rename = "flowgate_id")]
    pub item: Option<Uuid>,
    /// The `x-flowgate-id` of the forwarded message that rule 2, or its version, compared it with.
    pub against: Option<Uuid>,
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    pub agent_id: Option<String>,
    pub command_type: Option<String>,
    /// The plain lane that it came through.
    pub lane: Option<String>,
    pub detail: Option<String>,
    /// For a duplicate, what it repeats, if that is still in the trail.
    pub duplicate_of: Option<Original>,
}

/// The message that a duplicate repeats.
#[derive(Clone, Debug, Serialize)]
pub struct Original {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub subject: Option<String>,
    pub run_id: Option<String>,
}

/// Whose history to show. Each field that is set narrows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditFilter {
    /// A record, page, job or command id, or the id of a plain message.
    pub id: Option<String>,
    pub flow: Option<String>,
    pub run: Option<String>,
    pub agent: Option<String>,
    #[serde(rename = "type")]
    pub command_type: Option<String>,
    /// A plain lane.
    pub lane: Option<String>,
    pub outcome: Option<Outcome>,
    /// From the start of the minute that long ago, as the statistics count.
    pub since: Option<Span>,
    /// Only the messages that the statistics count.
    pub counted: bool,
    /// Only rows before the one with this number.
    pub before: Option<i64>,
}

/// A queue that a worker found deleted.
pub struct LostQueue {
    pub name: Option<String>,
    pub at: DateTime<Utc>,
}

impl AuditRow {
    /// For a duplicate: the id that its original has, and that one's `x-flowgate-id` if it is known.
    fn clues(&self) -> Option<(&str, Option<Uuid>)> {
        let subject = if self.agent_id.is_some() { &self.detail } else { &self.subject };
        let item = if self.reason == "same_slot" { self.item } else { self.against };
        Some((subject.as_deref()?, item)).filter(|_| self.outcome == Outcome::Duplicate)
    }
}

impl<Access> AuditStore<'_, Access> {
    /// Newest first, with the original of each duplicate.
    pub async fn list(self, filter: &AuditFilter, window: Window) -> Result<Listed<AuditRow>> {
        let since = filter.since.map(|since| self.tx.statistics().start_of_period(since));
        let mut first_batch = 0;
        if let Some(since) = since {
            let search = query_file_scalar!("src/ledger/sql/audit/first_since.sql", since);
            first_batch = search.fetch_one(self.tx.sql()).await?;
        }
        let is_narrow = filter.id.is_some() || filter.agent.is_some();
        let run = filter.flow.as_ref().zip(filter.run.as_ref()).filter(|_| !is_narrow);
        let select = query_file!(
            "src/ledger/sql/audit/list.sql",
            filter.id,
            filter.flow,
            filter.run,
            filter.agent,
            filter.command_type,
            filter.lane,
            filter.outcome.map(Outcome::as_str),
            filter.counted,
            since,
            first_batch,
            filter.before,
            run.map(|(flow_id, run_id)| RunName::new(flow_id, run_id).key().0),
            !is_narrow && (filter.flow.is_some() || filter.run.is_some()),
            window.to_fetch(),
            window.to_skip(),
        );
        let mut listed = window.of(select.fetch_all(self.tx.sql()).await?).map(|row| AuditRow {
            id: row.id,
            at: row.at,
            kind: row.kind,
            outcome: row.outcome,
            reason: row.reason,
            subject: row.subject,
            item: row.item,
            against: row.against,
            flow_id: row.flow_id,
            run_id: row.run_id,
            agent_id: row.agent_id,
            command_type: row.command_type,
            lane: row.lane,
            detail: row.detail,
            duplicate_of: None,
        });
        self.tx.audit().find_originals(&mut listed.rows).await?;
        Ok(listed)
    }

    /// Working this out when asked keeps it off the path of every message. Each id's rows are read once.
    async fn find_originals(self, rows: &mut [AuditRow]) -> Result<()> {
        let clues: BTreeSet<_> = rows.iter().filter_map(AuditRow::clues).collect();
        let Some(newest) = rows.first().filter(|_| !clues.is_empty()) else { return Ok(()) };
        let (subjects, items): (Vec<_>, Vec<_>) = clues.into_iter().unzip();
        let select = query_file!(
            "src/ledger/sql/audit/originals.sql",
            subjects as Vec<&str>,
            items as Vec<Option<Uuid>>,
            newest.id,
            ROWS_SEARCHED,
        );
        let earlier = select.fetch_all(self.tx.sql()).await?;
        let mut by_clues: HashMap<_, Vec<_>> = HashMap::new();
        for row in &earlier {
            by_clues.entry((row.subject.as_str(), None)).or_default().push(row);
            if row.item.is_some() {
                by_clues.entry((row.subject.as_str(), row.item)).or_default().push(row);
            }
        }
        for row in rows {
            let Some((subject, item)) = row.clues() else { continue };
            let Some(candidates) = by_clues.get(&(subject, item)) else { continue };
            let before = &candidates[candidates.partition_point(|other| other.id >= row.id)..];
            let original = before.iter().find(|other| {
                (&other.kind, &other.flow_id, &other.lane) == (&row.kind, &row.flow_id, &row.lane)
                    && (other.is_forwarded || row.reason == "same_slot")
            });
            row.duplicate_of = original.map(|original| Original {
                id: original.id,
                at: original.at,
                subject: Some(original.subject.clone()),
                run_id: original.run_id.clone(),
            });
        }
        Ok(())
    }

    /// The latest ten, newest first.
    pub async fn lost_queues(self) -> Result<Vec<LostQueue>> {
        let select = query_file_as!(LostQueue, "src/ledger/sql/audit/lost_queues.sql");
        Ok(select.fetch_all(self.tx.sql()).await?)
    }
}
