//! Forwarded commands.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::stores::CommandStore;
use super::{Listed, Window, Write, column};
use crate::fault::Result;
use crate::message::{CommandState, Fingerprint, Signature};
use crate::rules::commands::{Book, Command, Delivered};

/// A command as an operator sees it.
#[derive(Debug, Serialize)]
pub struct CommandRow {
    pub command_id: String,
    pub agent_id: String,
    pub command_type: String,
    pub status: CommandState,
    pub admitted_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// Which commands to list. Each field that is set narrows them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommandFilter {
    pub id: Option<String>,
    pub agent: Option<String>,
    #[serde(rename = "type")]
    pub command_type: Option<String>,
    pub status: Option<CommandState>,
}

/// What a batch of commands needs to know of earlier ones.
#[derive(Default)]
pub struct Relatives<'a> {
    pub ids: Vec<&'a str>,
    /// Signatures, each with its window in seconds.
    pub windows: Vec<(Signature, f64)>,
    pub fingerprints: Vec<Fingerprint>,
    /// Each status or dead letter in the batch may end one open command, uncovering the one before it.
    pub endings: i64,
}

fn delivery_word(delivered: Delivered) -> Option<&'static str> {
    match delivered {
        Delivered::Presumably => None,
        Delivered::No => Some("failed"),
        Delivered::Again => Some("repeated"),
    }
}

impl<Access> CommandStore<'_, Access> {
    pub async fn related(self, relatives: &Relatives<'_>) -> Result<Vec<Command>> {
        let select = query_file!(
            "src/ledger/sql/commands/related.sql",
            &relatives.ids as &[&str],
            &column(&relatives.windows, |window| window.0.0),
            &column(&relatives.windows, |window| window.1),
            relatives.endings,
            &column(&relatives.fingerprints, |fingerprint| fingerprint.0),
        );
        let mut commands = Vec::new();
        for row in select.fetch_all(self.tx.sql()).await? {
            commands.push(Command {
                id: row.id,
                agent_id: row.agent_id,
                command_type: row.command_type,
                signature: Signature(row.signature),
                fingerprint: row.fingerprint.map(Fingerprint),
                status: row.status,
                admitted_at: row.admitted_at,
                delivery: match row.delivery.as_deref() {
                    Some("failed") => Delivered::No,
                    Some(_) => Delivered::Again,
                    None => Delivered::Presumably,
                },
                expires_at: row.expires_at,
                deadline: row.deadline,
            });
        }
        Ok(commands)
    }

    /// The ids of commands whose deadline has passed by the ticks, the oldest first.
    pub async fn overdue(self, limit: i64) -> Result<Vec<String>> {
        Ok(query_file_scalar!("src/ledger/sql/commands/overdue.sql", limit)
            .fetch_all(self.tx.sql())
            .await?)
    }

    /// Newest first.
    pub async fn list(self, filter: &CommandFilter, window: Window) -> Result<Listed<CommandRow>> {
        let select = query_file_as!(
            CommandRow,
            "src/ledger/sql/commands/list.sql",
            filter.id,
            filter.agent,
            filter.command_type,
            filter.status.map(CommandState::as_str),
            window.to_fetch(),
            window.to_skip(),
        );
        Ok(window.of(select.fetch_all(self.tx.sql()).await?))
    }
}

impl CommandStore<'_, Write> {
    /// Lets one transaction at a time judge commands, and returns the time at which it may.
    /// The lane has one owner, but a replay can overlap it.
    pub async fn lock(self) -> Result<DateTime<Utc>> {
        Ok(query_file_scalar!("src/ledger/sql/commands/lock.sql").fetch_one(self.tx.sql()).await?)
    }

    /// Stores what the book has changed.
    pub async fn save(self, book: &Book<'_>) -> Result<()> {
        let commands = &Vec::from_iter(book.changed());
        if commands.is_empty() {
            return Ok(());
        }
        query_file!(
            "src/ledger/sql/commands/save.sql",
            column(commands, |command| command.id.as_str()) as Vec<&str>,
            column(commands, |command| command.agent_id.as_str()) as Vec<&str>,
            column(commands, |command| command.command_type.as_str()) as Vec<&str>,
            &column(commands, |command| command.signature.0),
            column(commands, |command| command.fingerprint.map(|hash| hash.0)) as Vec<Option<Uuid>>,
            column(commands, |command| command.status.as_str()) as Vec<&str>,
            &column(commands, |command| command.admitted_at),
            column(commands, |command| delivery_word(command.delivery)) as Vec<Option<&str>>,
            column(commands, |command| command.expires_at) as Vec<Option<DateTime<Utc>>>,
            column(commands, |command| command.deadline) as Vec<Option<DateTime<Utc>>>,
            &column(commands, |command| book.is_new(command)),
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}
