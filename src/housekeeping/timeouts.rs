//! Ends the commands that have had no final status within `commands.timeout`.

use uuid::Uuid;

use crate::backend::Backend;
use crate::fault::Result;
use crate::ledger::audit::{About, Entry, Happening};
use crate::ledger::commands::Relatives;
use crate::message::CommandState;
use crate::message::event::{Event, TimedOut};
use crate::outbox::Draft;
use crate::rules::commands::Book;

const COMMANDS_AT_ONCE: i64 = 1000;

/// True if there may be more.
pub async fn time_out_commands(backend: &Backend) -> Result<bool> {
    let mut tx = backend.ledger.write().await?;
    let now = tx.commands().lock().await?;
    let ids = tx.commands().overdue(COMMANDS_AT_ONCE).await?;
    let relatives =
        Relatives { ids: ids.iter().map(String::as_str).collect(), ..Relatives::default() };
    let mut overdue = tx.commands().related(&relatives).await?;
    overdue.sort_by_key(|command| command.deadline);
    let mut book = Book::new(&backend.config.commands, overdue.clone(), now);
    let mut events = Vec::new();
    for command in &overdue {
        book.status(&command.id, CommandState::TimedOut);
        events.push(Event::CommandTimedOut(TimedOut {
            event_id: Uuid::now_v7(),
            command_id: command.id.clone(),
            agent_id: command.agent_id.clone(),
            command_type: command.command_type.clone(),
            last_status: command.status,
            admitted_at: command.admitted_at,
            timed_out_at: now,
        }));
    }
    tx.commands().save(&book).await?;
    let abouts: Vec<_> = overdue.iter().map(About::from).collect();
    let entries =
        abouts.iter().map(|about| Entry { what: Happening::TimedOut, about, detail: None });
    tx.audit().add(&Vec::from_iter(entries)).await?;
    Draft::of(events).commit(backend, tx, None).await?;
    Ok(ids.len() as i64 == COMMANDS_AT_ONCE)
}
