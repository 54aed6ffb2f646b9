//! Commands, judged one after another: the id check, the window, statuses, and failed deliveries.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::{CommandSettings, Decision, NoEffect, Pass, Rule};
use crate::message::{CommandRequest, CommandState, Fingerprint, Reason, Refusal, Signature};

/// A forwarded command.
#[derive(Clone, Debug)]
pub struct Command {
    pub id: String,
    pub agent_id: String,
    pub command_type: String,
    pub signature: Signature,
    /// Of the whole message, if it came with no id and may come again unrecorded.
    pub fingerprint: Option<Fingerprint>,
    pub status: CommandState,
    /// When it was last forwarded.
    pub admitted_at: DateTime<Utc>,
    pub delivery: Delivered,
    /// By its `expiration`.
    pub expires_at: Option<DateTime<Utc>>,
    /// By `commands.timeout`, until it ends.
    pub deadline: Option<DateTime<Utc>>,
}

/// What is known of a command's way to its agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivered {
    Presumably,
    /// It became a dead letter.
    No,
    /// It has been forwarded again since.
    Again,
}

/// A request, with what is known of its delivery.
#[derive(Clone, Debug)]
pub struct Asked<'a> {
    pub request: &'a CommandRequest,
    /// The request's id, or one made up for it.
    pub id: String,
    /// Of the whole message, if it is redelivered with no id, and nothing records whether it was admitted before.
    pub fingerprint: Option<Fingerprint>,
    pub expiration: Option<Duration>,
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
    /// The ids of those that were stored before.
    stored: HashSet<String>,
    changed: BTreeSet<String>,
}

impl Command {
    /// An agent's status proves that it has the command, whatever else is known.
    fn never_arrived(&self) -> bool {
        self.status == CommandState::Pending && self.delivery == Delivered::No
    }

    fn holds_back_others(&self, now: DateTime<Utc>) -> bool {
        match self.status {
            CommandState::Pending => {
                !self.never_arrived() && self.expires_at.is_none_or(|at| now < at)
            }
            status => status == CommandState::Sent,
        }
    }

    fn has_ended(&self) -> bool {
        stage(self.status) == stage(CommandState::Completed)
    }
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
            stored: known.iter().map(|command| command.id.clone()).collect(),
            changed: BTreeSet::new(),
        };
        for command in known {
            book.insert(command);
        }
        book
    }

    fn insert(&mut self, command: Command) {
        self.alike.entry(command.signature).or_default().push(command.id.clone());
        self.commands.insert(command.id.clone(), command);
    }

    pub fn get(&self, id: &str) -> Option<&Command> {
        self.commands.get(id)
    }

    pub fn is_new(&self, command: &Command) -> bool {
        !self.stored.contains(&command.id)
    }

    /// In the order of their ids.
    pub fn changed(&self) -> impl Iterator<Item = &Command> {
        self.changed.iter().map(|id| &self.commands[id])
    }

    pub fn request(&mut self, asked: &Asked<'_>) -> Decision {
        let request = asked.request;
        let delivery = match self.get(&asked.id) {
            None => Delivered::Presumably,
            Some(known) if known.never_arrived() => Delivered::Again,
            Some(_) => return Decision::Duplicate(Rule::CommandId(asked.id.clone())),
        };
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
        if asked.fingerprint.is_some_and(|f| self.fingerprints.contains(&f)) {
            return Decision::DeadLetter(Refusal::new(
                Reason::Ambiguous,
                "a redelivered command has no id and equals one that was forwarded, so it may be a repeat",
            ));
        }
        let command = Command {
            id: asked.id.clone(),
            agent_id: request.agent_id.clone(),
            command_type: request.command_type.clone(),
            signature,
            fingerprint: asked.fingerprint,
            status: CommandState::Pending,
            admitted_at: self.now,
            delivery,
            expires_at: None,
            deadline: None,
        };
        self.forward(command, asked.expiration);
        Decision::Forward(pass)
    }

    /// Its window, its expiration and its timeout all run from now.
    fn forward(&mut self, command: Command, expiration: Option<Duration>) {
        let after = |wait| self.now.checked_add_signed(TimeDelta::from_std(wait).ok()?);
        let command = Command {
            admitted_at: self.now,
            expires_at: expiration.and_then(after),
            deadline: self.settings.timeout.and_then(|timeout| after(timeout.0)),
            ..command
        };
        self.changed.insert(command.id.clone());
        self.insert(command);
    }

    fn open_in_window(&self, signature: Signature, command_type: &str) -> Option<&Command> {
        let window = self.settings.window(command_type).0;
        let newest_first = self.alike.get(&signature)?.iter().rev().map(|id| &self.commands[id]);
        newest_first
            .take_while(|command| !window.is_zero() && self.now < command.admitted_at + window)
            .find(|command| command.signature == signature && command.holds_back_others(self.now))
    }

    pub fn status(&mut self, id: &str, status: CommandState) -> Decision {
        match self.commands.get_mut(id) {
            None => Decision::Ignore(NoEffect::UnknownCommand),
            Some(command) if stage(status) <= stage(command.status) => {
                Decision::Ignore(NoEffect::NoChange)
            }
            Some(command) => {
                command.status = status;
                if command.has_ended() {
                    command.deadline = None;
                }
                self.changed.insert(id.to_owned());
                Decision::Apply
            }
        }
    }

    /// Notes that a forwarded command became a dead letter before it reached its agent.
    pub fn not_delivered(&mut self, id: &str) {
        if let Some(command) = self.commands.get_mut(id) {
            command.delivery = Delivered::No;
            self.changed.insert(id.to_owned());
        }
    }

    /// Judges the replay of a command that was forwarded before. One that goes back to the single
    /// queue that rejected it has reached the others, so it does not count as forwarded anew.
    pub fn replay(
        &mut self,
        id: &str,
        expiration: Option<Duration>,
        to_one_queue: bool,
    ) -> Decision {
        match self.get(id).cloned() {
            Some(command) if command.has_ended() => {
                let refusal = Refusal::new(Reason::CommandEnded, "the command has ended");
                return Decision::DeadLetter(refusal.with(command.status.as_str()));
            }
            Some(command) if to_one_queue && command.delivery != Delivered::No => {}
            Some(command) if command.delivery == Delivered::Again => {
                return Decision::Duplicate(Rule::CommandId(command.id));
            }
            Some(command) => {
                self.forward(Command { delivery: Delivered::Again, ..command }, expiration)
            }
            None => {}
        }
        Decision::Forward(Pass::Replayed)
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
