//! Writes the audit trail: a row for every message, and for what operators did.

use std::borrow::Cow;
use std::collections::BTreeMap;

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
            let words = column(entries, |entry| entry.what.words());
            let places = places_in_runs(entries);
            query_file!(
                "src/ledger/sql/audit/add.sql",
                sparse_column(&words, |(kind, ..)| unless(kind, "record")) as Vec<Option<&str>>,
                sparse_column(&words, |(_, outcome, _)| unless(outcome.as_str(), "forwarded"))
                    as Vec<Option<&str>>,
                sparse_column(&words, |(.., reason)| unless(reason, "new")) as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.subject.as_deref()) as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.item.map(|id| id.0))
                    as Vec<Option<Uuid>>,
                sparse_column(entries, |entry| entry.about.against.map(|id| id.0))
                    as Vec<Option<Uuid>>,
                sparse_column(entries, |entry| entry.about.flow_id.as_deref()) as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.run_id.as_deref()) as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.agent_id.as_deref())
                    as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.command_type.as_deref())
                    as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.about.lane.as_deref()) as Vec<Option<&str>>,
                sparse_column(entries, |entry| entry.detail.as_deref().map(storable))
                    as Vec<Option<String>>,
                sparse_column(&places, |place| place.as_ref()?.leads_run) as Vec<Option<Uuid>>,
                sparse_column(&places, |place| Some(place.as_ref()?.run_number))
                    as Vec<Option<i16>>,
                entries.len() as i32,
            )
            .execute(self.tx.sql())
            .await?;
        }
        Ok(())
    }
}

/// How a row is found from its run.
struct PlaceInRun {
    run_number: i16,
    /// Only the first of a run's rows has the run's key.
    leads_run: Option<Uuid>,
}

/// `None` for each entry that names no flow.
fn places_in_runs<'a>(entries: &'a [Entry<'_>]) -> Vec<Option<PlaceInRun>> {
    let mut numbers = BTreeMap::new();
    let place = |Entry { about, .. }: &'a Entry<'_>| {
        let (flow_id, run_id) = (about.flow_id.as_deref()?, about.run_id.as_deref().unwrap_or(""));
        let next_number = numbers.len() as i16;
        let run_number = *numbers.entry((flow_id, run_id)).or_insert(next_number);
        let leads_run = (run_number == next_number).then(|| RunName::new(flow_id, run_id).key().0);
        Some(PlaceInRun { run_number, leads_run })
    };
    entries.iter().map(place).collect()
}

/// The commonest word of a column is stored as null, which takes no room.
fn unless<'a>(word: &'a str, commonest: &str) -> Option<&'a str> {
    (word != commonest).then_some(word)
}
