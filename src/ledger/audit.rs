//! The audit trail: a row for every message, and for what operators did.

use std::borrow::Cow;
use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, query_as, query_file};
use uuid::Uuid;

use super::{Tx, column, storable};
use crate::fault::Result;
use crate::message::{Kind, MessageId, Origin, RunKey, RunName};
use crate::rules::Decision;
use crate::rules::commands::Command;

/// A row to write.
#[derive(Debug)]
pub struct Entry<'a> {
    pub what: Happening<'a>,
    pub about: &'a About<'a>,
    pub detail: Option<String>,
}

/// What a row tells of. A message with no kind has a routing key that flowgate does not take.
#[derive(Clone, Copy, Debug)]
pub enum Happening<'a> {
    Judged(Option<Kind>, &'a Decision),
    Discarded(Option<Kind>),
    ForcedCompletion,
    TimedOut,
    QueueLost,
}

impl Happening<'_> {
    /// The row's kind, outcome and reason.
    pub fn words(self) -> [&'static str; 3] {
        match self {
            Self::Judged(kind, decision) => {
                [Kind::word(kind), decision.outcome(), decision.reason()]
            }
            Self::Discarded(kind) => [Kind::word(kind), "discarded", "operator"],
            Self::ForcedCompletion => ["run", "completed", "operator"],
            Self::TimedOut => ["command", "timed_out", "timeout"],
            Self::QueueLost => ["queue", "lost", "deleted"],
        }
    }
}

/// Which message, run or agent a row is about.
#[derive(Debug, Default)]
pub struct About<'a> {
    /// A record, page, job or command id.
    pub subject: Option<Cow<'a, str>>,
    pub item: Option<MessageId>,
    /// The forwarded message that it was compared with.
    pub against: Option<MessageId>,
    pub run: Option<RunKey>,
    pub flow_id: Option<Cow<'a, str>>,
    pub run_id: Option<Cow<'a, str>>,
    pub agent_id: Option<Cow<'a, str>>,
    pub command_type: Option<Cow<'a, str>>,
    /// A plain lane.
    pub lane: Option<Cow<'a, str>>,
}

impl From<RunName> for About<'_> {
    fn from(name: RunName) -> Self {
        Self {
            run: Some(name.key()),
            flow_id: Some(name.flow_id.into()),
            run_id: Some(name.run_id.into()),
            ..Self::default()
        }
    }
}

impl From<&Command> for About<'_> {
    fn from(command: &Command) -> Self {
        Self {
            subject: Some(command.id.clone().into()),
            agent_id: Some(command.agent_id.clone().into()),
            command_type: Some(command.command_type.clone().into()),
            ..Self::default()
        }
    }
}

impl From<Origin> for About<'_> {
    fn from(origin: Origin) -> Self {
        Self {
            subject: origin.subject.map(Cow::from),
            agent_id: origin.agent_id.map(Cow::from),
            ..origin.run.map(Self::from).unwrap_or_default()
        }
    }
}

/// A row that was written.
#[derive(Clone, Debug, Serialize, FromRow)]
pub struct AuditRow {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub kind: String,
    pub outcome: String,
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
    #[sqlx(skip)]
    pub duplicate_of: Option<Original>,
}

/// The message that a duplicate repeats.
#[derive(Clone, Debug, Serialize, FromRow)]
pub struct Original {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub subject: Option<String>,
    pub run_id: Option<String>,
}

/// Whose history to show.
#[derive(Clone, Debug, Default, Deserialize, clap::Args)]
pub struct AuditFilter {
    /// A record, page, job or command id; `#7` finds seq 7 of messages that have no id
    #[arg(long, visible_aliases = ["record", "page", "job", "command"])]
    pub id: Option<String>,
    /// Only this flow
    #[arg(long)]
    pub flow: Option<String>,
    /// Only this run
    #[arg(long)]
    pub run: Option<String>,
    /// Only this agent's commands
    #[arg(long)]
    pub agent: Option<String>,
    /// Only rows before the one with this number
    #[arg(long, value_name = "ROW")]
    pub before: Option<i64>,
}

macro_rules! audit_columns {
    () => {
        " id, at, kind, outcome, reason, subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail "
    };
}

impl Tx {
    pub async fn audit(&mut self, entries: &[Entry<'_>]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        query_file!(
            "src/ledger/sql/audit/add.sql",
            column(entries, |entry| entry.what.words()[0]) as Vec<&str>,
            column(entries, |entry| entry.what.words()[1]) as Vec<&str>,
            column(entries, |entry| entry.what.words()[2]) as Vec<&str>,
            column(entries, |entry| entry.about.subject.as_deref()) as Vec<Option<&str>>,
            column(entries, |entry| entry.about.item.map(|id| id.0)) as Vec<Option<Uuid>>,
            column(entries, |entry| entry.about.run.map(|run| run.0)) as Vec<Option<Uuid>>,
            column(entries, |entry| entry.about.flow_id.as_deref()) as Vec<Option<&str>>,
            column(entries, |entry| entry.about.run_id.as_deref()) as Vec<Option<&str>>,
            column(entries, |entry| entry.about.agent_id.as_deref()) as Vec<Option<&str>>,
            column(entries, |entry| entry.about.command_type.as_deref()) as Vec<Option<&str>>,
            column(entries, |entry| entry.detail.as_deref().map(storable)) as Vec<Option<String>>,
            column(entries, |entry| entry.about.against.map(|id| id.0)) as Vec<Option<Uuid>>,
            column(entries, |entry| entry.about.lane.as_deref()) as Vec<Option<&str>>,
        )
        .execute(self.sql())
        .await?;
        Ok(())
    }

    /// Newest first, with the original of each duplicate.
    pub async fn history(&mut self, filter: &AuditFilter, limit: i64) -> Result<Vec<AuditRow>> {
        let direct = concat!(
            "SELECT",
            audit_columns!(),
            "FROM audit
             WHERE ($1::text IS NULL OR subject = $1) AND ($2::text IS NULL OR flow_id = $2)
                AND ($3::text IS NULL OR run_id = $3) AND ($4::text IS NULL OR agent_id = $4)
                AND ($7::uuid IS NULL OR run = $7) AND id < $5
             ORDER BY id DESC LIMIT $6"
        );
        // The trail is indexed by run and not by flow. A flow's newest rows are among its runs' newest.
        let through_runs = concat!(
            "SELECT", audit_columns!(), "FROM audit WHERE id IN (
                SELECT id FROM (
                    SELECT key, (SELECT max(id) FROM audit WHERE run = key AND id < $5) AS newest FROM runs
                    WHERE ($2::text IS NULL OR flow_id = $2) AND ($3::text IS NULL OR run_id = $3)
                    ORDER BY newest DESC NULLS LAST LIMIT $6
                ) AS recent, LATERAL (SELECT id FROM audit WHERE run = key AND id < $5 ORDER BY id DESC LIMIT $6) AS rows
                ORDER BY id DESC LIMIT $6
             ) ORDER BY id DESC"
        );
        let is_narrow = filter.id.is_some() || filter.agent.is_some();
        let run = filter.flow.as_ref().zip(filter.run.as_ref()).filter(|_| !is_narrow);
        let is_broad = !is_narrow && filter.flow.is_some() != filter.run.is_some();
        let mut rows: Vec<AuditRow> = query_as(if is_broad { through_runs } else { direct })
            .bind(&filter.id)
            .bind(&filter.flow)
            .bind(&filter.run)
            .bind(&filter.agent)
            .bind(filter.before.unwrap_or(i64::MAX))
            .bind(limit)
            .bind(run.map(|(flow_id, run_id)| RunName::new(flow_id, run_id).key().0))
            .fetch_all(self.sql())
            .await?;
        let mut originals = HashMap::new();
        for row in rows.iter_mut().filter(|row| row.outcome == "duplicate") {
            let question = (row.reason.clone(), row.item, row.against, row.detail.clone());
            if !originals.contains_key(&question) {
                originals.insert(question.clone(), self.original(row).await?);
            }
            row.duplicate_of = originals[&question].clone();
        }
        Ok(rows)
    }

    /// Working this out when asked keeps it off the path of every message.
    async fn original(&mut self, row: &AuditRow) -> Result<Option<Original>> {
        let select = "SELECT id, at, subject, run_id FROM (
                SELECT * FROM audit WHERE subject = $1 AND id < $2 ORDER BY id DESC OFFSET 0
            ) AS earlier WHERE kind = $3 AND CASE $4
                WHEN 'same_slot' THEN item = $5 AND reason <> 'same_slot' AND outcome <> 'dead_letter'
                ELSE outcome = 'forwarded' AND flow_id IS NOT DISTINCT FROM $6 AND (item = $7) IS NOT FALSE END LIMIT 1";
        let subject = if row.agent_id.is_some() { &row.detail } else { &row.subject };
        let select = query_as(select).bind(subject).bind(row.id).bind(&row.kind).bind(&row.reason);
        Ok(select
            .bind(row.item)
            .bind(&row.flow_id)
            .bind(row.against)
            .fetch_optional(self.sql())
            .await?)
    }

    /// The times that a worker found one of its queues deleted, newest first.
    pub async fn lost_queues(&mut self) -> Result<Vec<AuditRow>> {
        let select = concat!(
            "SELECT",
            audit_columns!(),
            "FROM audit WHERE kind = 'queue' ORDER BY id DESC LIMIT 10"
        );
        Ok(query_as(select).fetch_all(self.sql()).await?)
    }
}
