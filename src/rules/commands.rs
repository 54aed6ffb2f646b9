//! Commands, judged one after another: the id check, the window and statuses.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};

use super::{CommandSettings, Decision, NoEffect, Pass, Rule};
use crate::message::{CommandRequest, CommandState, Fingerprint, Reason, Refusal, Signature};

/// A forwarded command.
#[derive(Clone, Debug)]
pub struct Command {
    pub id: String,
    pub agent_id: String,
    pub command_type: String,
    pub signature: Signature,
    /// Of the whole message, if it came with no id.
    pub fingerprint: Option<Fingerprint>,
    pub status: CommandState,
    pub admitted_at: DateTime<Utc>,
}

/// A request, with what is known of its delivery.
#[derive(Clone, Debug)]
pub struct Asked<'a> {
    pub request: &'a CommandRequest,
    /// The request's id, or one made up for it.
    pub id: String,
    /// Of the whole message, if it came with no id.
    pub fingerprint: Option<Fingerprint>,
    /// It is redelivered, and nothing records whether it was admitted before.
    pub in_doubt: bool,
    /// An operator has said that it must go out.
    pub approved: bool,
}

/// The commands that a batch may collide with, and the changes that it makes.
#[derive(Debug)]
pub struct Book<'a> {
    settings: &'a CommandSettings,
    now: DateTime<Utc>,
    commands: HashMap<String, Command>,
    /// Ids by signature, oldest first.
    alike: HashMap<Signature, Vec<String>>,
    /// From earlier batches only: a twin within this batch is certainly another message.
    fingerprints: HashSet<Fingerprint>,
    changed: HashSet<String>,
}

impl<'a> Book<'a> {
    pub fn new(settings: &'a CommandSettings, mut known: Vec<Command>, now: DateTime<Utc>) -> Self {
        known.sort_by_key(|command| command.admitted_at);
        let mut book = Self {
            settings,
            now,
            commands: HashMap::new(),
            alike: HashMap::new(),
            fingerprints: known.iter().filter_map(|command| command.fingerprint).collect(),
            changed: HashSet::new(),
        };
        known.into_iter().for_each(|command| book.insert(command));
        book
    }

    fn insert(&mut self, command: Command) {
        self.alike.entry(command.signature).or_default().push(command.id.clone());
        self.commands.insert(command.id.clone(), command);
    }

    pub fn get(&self, id: &str) -> Option<&Command> {
        self.commands.get(id)
    }

    pub fn changed(&self) -> impl Iterator<Item = &Command> {
        self.changed.iter().map(|id| &self.commands[id])
    }

    pub fn request(&mut self, asked: &Asked<'_>) -> Decision {
        let request = asked.request;
        if self.commands.contains_key(&asked.id) {
            return Decision::Duplicate(Rule::CommandId(asked.id.clone()));
        }
        let signature = self.settings.signature(request);
        let pass = if asked.approved {
            Pass::Replayed
        } else if request.force {
            Pass::Forced
        } else if request.critical || self.settings.critical_types.contains(&request.command_type) {
            Pass::Critical
        } else if let Some(open) = self.open_in_window(signature, &request.command_type) {
            return Decision::Duplicate(Rule::Window(open.id.clone()));
        } else {
            Pass::New
        };
        if asked.in_doubt && asked.fingerprint.is_some_and(|f| self.fingerprints.contains(&f)) {
            return Decision::DeadLetter(Refusal::new(
                Reason::Ambiguous,
                "a redelivered command has no id and equals one that was forwarded, so it may be a repeat",
            ));
        }
        self.changed.insert(asked.id.clone());
        self.insert(Command {
            id: asked.id.clone(),
            agent_id: request.agent_id.clone(),
            command_type: request.command_type.clone(),
            signature,
            fingerprint: asked.fingerprint,
            status: CommandState::Pending,
            admitted_at: self.now,
        });
        Decision::Forward(pass)
    }

    fn open_in_window(&self, signature: Signature, command_type: &str) -> Option<&Command> {
        let window = self.settings.window(command_type).0;
        let newest_first = self.alike.get(&signature)?.iter().rev().map(|id| &self.commands[id]);
        newest_first
            .take_while(|command| !window.is_zero() && self.now < command.admitted_at + window)
            .find(|command| stage(command.status) < stage(CommandState::Running))
    }

    pub fn status(&mut self, id: &str, status: CommandState) -> Decision {
        match self.commands.get_mut(id) {
            None => Decision::Ignore(NoEffect::UnknownCommand),
            Some(command) if stage(status) <= stage(command.status) => {
                Decision::Ignore(NoEffect::NoChange)
            }
            Some(command) => {
                command.status = status;
                self.changed.insert(id.to_owned());
                Decision::Apply
            }
        }
    }
}

fn stage(status: CommandState) -> u8 {
    use CommandState::*;
    match status {
        Pending => 0,
        Sent => 1,
        Running => 2,
        Completed | Failed | TimedOut | Cancelled => 3,
    }
}

#[cfg(test)]
mod tests;
