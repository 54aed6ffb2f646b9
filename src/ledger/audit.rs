//! The audit trail: a row for every message, and for what operators did.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Tx, column, storable};
use crate::fault::Result;
use crate::message::{FlowMessage, RunName};

/// A row to write.
#[derive(Debug, Default)]
pub struct Entry<'a> {
    pub kind: &'static str,
    pub outcome: &'static str,
    pub reason: &'static str,
    pub subject: Option<&'a str>,
    pub item: Option<Uuid>,
    pub run: Option<Uuid>,
    pub flow_id: Option<&'a str>,
    pub run_id: Option<&'a str>,
    pub agent_id: Option<&'a str>,
    pub command_type: Option<&'a str>,
    pub detail: Option<String>,
}

impl<'a> Entry<'a> {
    pub fn in_run(name: &'a RunName) -> Self {
        Self {
            run: Some(name.key()),
            flow_id: Some(&name.flow_id),
            run_id: Some(&name.run_id),
            ..Self::default()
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
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    pub agent_id: Option<String>,
    pub command_type: Option<String>,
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
        " id, at, kind, outcome, reason, subject, item, flow_id, run_id, agent_id, command_type, detail "
    };
}

impl Tx {
    /// Returns the id of the first row.
    pub async fn audit(&mut self, entries: &[Entry<'_>]) -> Result<i64> {
        let insert = "WITH added AS (
                INSERT INTO audit (kind, outcome, reason, subject, item, run, flow_id, run_id, agent_id, command_type, detail)
                SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::uuid[], $6::uuid[],
                    $7::text[], $8::text[], $9::text[], $10::text[], $11::text[])
                RETURNING id
            ) SELECT coalesce(min(id), 0) FROM added";
        let insert = query_scalar(insert)
            .bind(column(entries, |entry| entry.kind))
            .bind(column(entries, |entry| entry.outcome))
            .bind(column(entries, |entry| entry.reason))
            .bind(column(entries, |entry| entry.subject))
            .bind(column(entries, |entry| entry.item))
            .bind(column(entries, |entry| entry.run))
            .bind(column(entries, |entry| entry.flow_id))
            .bind(column(entries, |entry| entry.run_id))
            .bind(column(entries, |entry| entry.agent_id))
            .bind(column(entries, |entry| entry.command_type))
            .bind(column(entries, |entry| entry.detail.as_deref().map(storable)));
        Ok(insert.fetch_one(self.sql()).await?)
    }

    /// Corrects this transaction's rows for messages whose run completed while they were on their way.
    pub async fn mark_late(&mut self, first_row: i64, messages: &[&FlowMessage]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let update = "UPDATE audit SET reason = 'late' FROM unnest($2::text[], $3::uuid[]) AS late (subject, item)
            WHERE audit.subject = late.subject AND id >= $1 AND audit.item = late.item AND outcome = 'forwarded'";
        query(update)
            .bind(first_row)
            .bind(column(messages, |message| message.item.subject.as_str()))
            .bind(column(messages, |message| message.public_id()))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// The public ids of those messages that were admitted before.
    pub async fn admitted_before(&mut self, messages: &[&FlowMessage]) -> Result<HashSet<Uuid>> {
        if messages.is_empty() {
            return Ok(HashSet::new());
        }
        let select = "SELECT item FROM unnest($1::text[], $2::uuid[], $3::uuid[]) AS asked (subject, item, run), LATERAL (
                SELECT min(id) AS first, max(id) AS last FROM audit WHERE run = asked.run
            ) AS span WHERE EXISTS (
                SELECT FROM audit WHERE subject = asked.subject AND id BETWEEN first AND last
                    AND item = asked.item AND outcome <> 'dead_letter' OFFSET 0)";
        let select = query_scalar::<_, Uuid>(select)
            .bind(column(messages, |message| message.item.subject.as_str()))
            .bind(column(messages, |message| message.public_id()))
            .bind(column(messages, |message| message.run));
        Ok(select.fetch(self.sql()).try_collect().await?)
    }

    /// Those of the command ids that the window has held back, each with the command that it repeated.
    pub async fn skipped_before(&mut self, ids: &[&str]) -> Result<HashMap<String, String>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let select =
            "SELECT subject, detail FROM audit WHERE subject = ANY($1) AND reason = 'window'";
        Ok(query_as::<_, (String, String)>(select)
            .bind(ids)
            .fetch(self.sql())
            .try_collect()
            .await?)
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
            .bind(run.map(|(flow_id, run_id)| RunName::new(flow_id, run_id).key()))
            .fetch_all(self.sql())
            .await?;
        let mut originals = HashMap::new();
        for row in rows.iter_mut().filter(|row| row.outcome == "duplicate") {
            let question = (row.reason.clone(), row.item, row.detail.clone());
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
                ELSE outcome = 'forwarded' AND flow_id IS NOT DISTINCT FROM $6 END LIMIT 1";
        let subject = if row.agent_id.is_some() { &row.detail } else { &row.subject };
        let select = query_as(select).bind(subject).bind(row.id).bind(&row.kind).bind(&row.reason);
        Ok(select.bind(row.item).bind(&row.flow_id).fetch_optional(self.sql()).await?)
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
