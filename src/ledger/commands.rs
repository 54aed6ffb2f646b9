//! Forwarded commands.

use chrono::{DateTime, Utc};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Tx, column};
use crate::fault::Result;
use crate::message::CommandState;
use crate::rules::commands::Command;

/// A command as an operator sees it.
#[derive(Debug, Serialize, FromRow)]
pub struct CommandRow {
    pub command_id: String,
    pub agent_id: String,
    pub command_type: String,
    pub status: String,
    pub admitted_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// Which commands to list.
#[derive(Clone, Debug, Default, Deserialize, clap::Args)]
pub struct CommandFilter {
    #[arg(skip)]
    pub id: Option<String>,
    /// Only this agent's commands
    #[arg(long)]
    pub agent: Option<String>,
    /// Only commands of this type
    #[arg(long = "type")]
    #[serde(rename = "type")]
    pub command_type: Option<String>,
    /// Only commands with this status
    #[arg(long)]
    pub status: Option<CommandState>,
}

/// What a batch of commands needs to know of earlier ones.
#[derive(Default)]
pub struct Relatives<'a> {
    pub ids: Vec<&'a str>,
    /// Signatures, each with its window in seconds.
    pub windows: Vec<(Uuid, f64)>,
    pub fingerprints: Vec<Uuid>,
    /// Each status in the batch may close one open command, uncovering the one before it.
    pub statuses: i64,
}

impl FromRow<'_, PgRow> for Command {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let status =
            CommandState::deserialize(row.try_get::<&str, _>("status")?.into_deserializer());
        Ok(Self {
            id: row.try_get("id")?,
            agent_id: row.try_get("agent_id")?,
            command_type: row.try_get("command_type")?,
            signature: row.try_get("signature")?,
            fingerprint: row.try_get("fingerprint")?,
            status: status.map_err(|error: serde::de::value::Error| sqlx::Error::decode(error))?,
            admitted_at: row.try_get("admitted_at")?,
        })
    }
}

impl Tx {
    /// Lets one transaction at a time judge commands, and returns the time at which it may.
    /// The queue has one active consumer, but a replay or a worker that was cut off can overlap it.
    pub async fn lock_commands(&mut self) -> Result<DateTime<Utc>> {
        let lock = "SELECT clock_timestamp() FROM pg_advisory_xact_lock(hashtextextended(current_schema() || ' commands', 0))";
        Ok(query_scalar(lock).fetch_one(self.sql()).await?)
    }

    pub async fn related_commands(&mut self, relatives: &Relatives<'_>) -> Result<Vec<Command>> {
        let select = "SELECT id, agent_id, command_type, signature, fingerprint, status, admitted_at FROM (
                SELECT * FROM commands WHERE id = ANY($1)
            UNION
                SELECT open.* FROM unnest($2::uuid[], $3::float8[]) AS asked (signature, seconds), LATERAL (
                    SELECT * FROM commands WHERE signature = asked.signature AND status IN ('pending', 'sent')
                        AND admitted_at > now() - make_interval(secs => seconds)
                    ORDER BY admitted_at DESC LIMIT $4 + 1
                ) AS open
            UNION
                SELECT twin.* FROM unnest($5::uuid[]) AS asked (fingerprint), LATERAL (
                    SELECT * FROM commands WHERE fingerprint = asked.fingerprint LIMIT 1
                ) AS twin
            ) AS related";
        let related = query_as(select)
            .bind(&relatives.ids)
            .bind(column(&relatives.windows, |window| window.0))
            .bind(column(&relatives.windows, |window| window.1))
            .bind(relatives.statuses)
            .bind(&relatives.fingerprints);
        Ok(related.fetch_all(self.sql()).await?)
    }

    pub async fn save_commands(&mut self, commands: &[&Command]) -> Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        let upsert = "INSERT INTO commands
            SELECT *, clock_timestamp() FROM unnest($1::text[], $2::text[], $3::text[], $4::uuid[], $5::uuid[], $6::text[], $7::timestamptz[])
            ON CONFLICT (id) DO UPDATE SET status = excluded.status, updated_at = excluded.updated_at";
        query(upsert)
            .bind(column(commands, |command| command.id.as_str()))
            .bind(column(commands, |command| command.agent_id.as_str()))
            .bind(column(commands, |command| command.command_type.as_str()))
            .bind(column(commands, |command| command.signature))
            .bind(column(commands, |command| command.fingerprint))
            .bind(column(commands, |command| command.status.as_str()))
            .bind(column(commands, |command| command.admitted_at))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Newest first.
    pub async fn list_commands(
        &mut self,
        filter: &CommandFilter,
        limit: i64,
    ) -> Result<Vec<CommandRow>> {
        let select = "SELECT id AS command_id, agent_id, command_type, status, admitted_at, updated_at FROM commands
            WHERE ($1::text IS NULL OR id = $1) AND ($2::text IS NULL OR agent_id = $2)
                AND ($3::text IS NULL OR command_type = $3) AND ($4::text IS NULL OR status = $4)
            ORDER BY admitted_at DESC LIMIT $5";
        let list = query_as(select)
            .bind(&filter.id)
            .bind(&filter.agent)
            .bind(&filter.command_type)
            .bind(filter.status.map(CommandState::as_str))
            .bind(limit);
        Ok(list.fetch_all(self.sql()).await?)
    }
}
