//! Writes the audit trail: a row for every message, and for what operators did.

use std::borrow::Cow;
use std::collections::HashMap;

use sqlx::query_file;
use uuid::Uuid;

use super::stores::AuditStore;
use super::{Write, column, sparse_column, storable};
use crate::fault::Result;
use crate::message::{Kind, MessageId, Origin, RunKey, RunName};
use crate::rules::commands::Command;
use crate::rules::{Decision, Outcome};

/// The step of the sequence `audit_batches`. A row's id is its batch's number plus its position.
const LARGEST_BATCH: usize = 2000;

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
    Forgotten,
    Erased,
}

impl Happening<'_> {
    /// The row's kind, outcome and reason.
    pub fn words(self) -> (&'static str, Outcome, &'static str) {
        match self {
            Self::Judged(kind, decision) => {
                (Kind::word(kind), decision.outcome(), decision.reason())
            }
            Self::Discarded(kind) => (Kind::word(kind), Outcome::Discarded, "operator"),
            Self::ForcedCompletion => ("run", Outcome::Completed, "operator"),
            Self::TimedOut => ("command", Outcome::TimedOut, "timeout"),
            Self::QueueLost => ("queue", Outcome::Lost, "deleted"),
            Self::Forgotten => ("memory", Outcome::Forgotten, "operator"),
            Self::Erased => ("id", Outcome::Erased, "operator"),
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
    pub flow_id: Option<Cow<'a, str>>,
    pub run_id: Option<Cow<'a, str>>,
    pub agent_id: Option<Cow<'a, str>>,
    pub command_type: Option<Cow<'a, str>>,
    /// A plain lane.
    pub lane: Option<Cow<'a, str>>,
}

impl About<'_> {
    pub fn run(&self) -> Option<RunKey> {
        Some(RunName::new(self.flow_id.as_deref()?, self.run_id.as_deref()?).key())
    }
}

impl From<RunName> for About<'_> {
    fn from(name: RunName) -> Self {
        Self {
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

impl AuditStore<'_, Write> {
    pub async fn add(self, entries: &[Entry<'_>]) -> Result<()> {
        for entries in entries.chunks(LARGEST_BATCH) {
            let (groups, numbers) = Group::all(entries);
            query_file!(
                "src/ledger/sql/audit/add.sql",
                column(&groups, |group| group.kind) as Vec<&str>,
                sparse_column(&groups, Group::run) as Vec<Option<Uuid>>,
                sparse_column(&groups, |group| group.flow_id) as Vec<Option<&str>>,
                sparse_column(&groups, |group| group.run_id) as Vec<Option<&str>>,
                sparse_column(&groups, |group| group.command_type) as Vec<Option<&str>>,
                sparse_column(&groups, |group| group.lane) as Vec<Option<&str>>,
                &numbers,
                sparse_column(entries, |entry| entry.about.subject.as_deref()) as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.item.map(|id| id.0))
                    as Vec<Option<Uuid>>,
                sparse_column(entries, |entry| entry.about.against.map(|id| id.0))
                    as Vec<Option<Uuid>>,
                sparse_column(entries, |entry| entry.about.agent_id.as_deref())
                    as Vec<Option<&str>>,
                sparse_column(entries, verdict) as Vec<Option<String>>,
            )
            .execute(self.tx.sql())
            .await?;
        }
        Ok(())
    }
}

/// The commonest is stored as null, which takes no room.
fn verdict(entry: &Entry<'_>) -> Option<String> {
    let (_, outcome, reason) = entry.what.words();
    match (outcome.as_str(), reason, &entry.detail) {
        ("forwarded", "new", None) => None,
        (outcome, reason, None) => Some([outcome, reason].join(" ")),
        (outcome, reason, Some(detail)) => Some([outcome, reason, &storable(detail)].join(" ")),
    }
}

/// What many rows of a batch have in common. It is stored once for all of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Group<'a> {
    kind: &'static str,
    flow_id: Option<&'a str>,
    run_id: Option<&'a str>,
    command_type: Option<&'a str>,
    lane: Option<&'a str>,
}

impl<'a> Group<'a> {
    fn of(Entry { what, about, .. }: &'a Entry<'_>) -> Self {
        let (kind, ..) = what.words();
        Self {
            kind,
            flow_id: about.flow_id.as_deref(),
            run_id: about.run_id.as_deref(),
            command_type: about.command_type.as_deref(),
            lane: about.lane.as_deref(),
        }
    }

    /// The groups in the order of their numbers, and the number of each entry's group.
    fn all(entries: &'a [Entry<'_>]) -> (Vec<Self>, Vec<i16>) {
        let (mut groups, mut known, mut numbers) = (Vec::new(), HashMap::new(), Vec::new());
        for alike in column(entries, Self::of).chunk_by(PartialEq::eq) {
            let number = *known.entry(alike[0]).or_insert_with(|| {
                groups.push(alike[0]);
                groups.len() as i16 - 1
            });
            numbers.extend(std::iter::repeat_n(number, alike.len()));
        }
        (groups, numbers)
    }

    fn run(&self) -> Option<Uuid> {
        Some(RunName::new(self.flow_id?, self.run_id.unwrap_or("")).key().0)
    }
}
