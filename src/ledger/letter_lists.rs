//! Finds and lists dead letters.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::{query_file, query_file_as, query_file_scalar};
use uuid::Uuid;

use super::stores::LetterStore;
use super::{Listed, Window, column};
use crate::broker::Envelope;
use crate::fault::Result;
use crate::message::{Identifiable, Reason, RunName};
use crate::rules::Span;

/// A dead letter without its whole message.
#[derive(Clone, Debug, Serialize)]
pub struct LetterRow {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub reason: Reason,
    pub detail: String,
    pub routing_key: String,
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    /// The plain lane that it came through.
    pub lane: Option<String>,
    /// The only queue that a replay goes to.
    pub queue: Option<String>,
    /// Of the body, in bytes.
    pub size: i32,
    /// The first 80 characters of the body.
    pub body_start: String,
}

/// A dead letter with its message.
#[derive(Debug)]
pub struct StoredLetter {
    pub row: LetterRow,
    pub admitted: bool,
    pub envelope: Envelope,
}

/// Dead letters that have one cause.
#[derive(Debug, Serialize)]
pub struct LetterGroup {
    pub reason: Reason,
    pub cause: String,
    pub count: i64,
    pub first_at: DateTime<Utc>,
    pub last_at: DateTime<Utc>,
    pub last_id: i64,
}

/// Which dead letters are meant. Each field that is set narrows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LetterFilter {
    #[serde(skip_serializing)]
    pub ids: Vec<i64>,
    pub reason: Option<Reason>,
    /// As a [`LetterGroup`] words it.
    pub cause: Option<String>,
    pub flow: Option<String>,
    pub run: Option<String>,
    /// With a flow and a run: those of its subflows too.
    pub subflows: bool,
    /// Those that name no run. With a flow and a run: those of them that came while it was open.
    pub unnamed: bool,
    /// A plain lane.
    pub lane: Option<String>,
    pub since: Option<Span>,
    /// The highest id, which leaves out any that came after someone looked.
    pub through: Option<i64>,
}

impl LetterFilter {
    /// The letters that name this run.
    pub fn of_run(name: &RunName) -> Self {
        Self { flow: Some(name.flow_id.clone()), run: Some(name.run_id.clone()), ..Self::default() }
    }

    /// The arguments of the SQL function `matching_letters`, after the ids.
    fn arguments(&self, now: DateTime<Utc>) -> (Value, Option<Uuid>) {
        let run = self.flow.as_ref().zip(self.run.as_ref());
        let mut fields = json!(self);
        fields["since"] = json!(self.since.map(|since| since.before(now)));
        fields["subflows"] = json!(self.subflows && run.is_some());
        (fields, run.map(|(flow_id, run_id)| RunName::new(flow_id, run_id).key().0))
    }
}

/// A row of `dead_letters`. A list reads only the start of the body.
struct Stored {
    id: i64,
    at: DateTime<Utc>,
    reason: Reason,
    detail: String,
    routing_key: String,
    flow_id: Option<String>,
    run_id: Option<String>,
    lane: Option<String>,
    queue: Option<String>,
    size: i32,
    admitted: bool,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl TryFrom<Stored> for StoredLetter {
    type Error = sqlx::Error;

    fn try_from(stored: Stored) -> sqlx::Result<Self> {
        let damaged = || format!("the properties of dead letter {} are damaged", stored.id);
        let envelope = Envelope::unpack(&stored.properties, stored.body)
            .ok_or_else(|| sqlx::Error::Decode(damaged().into()))?;
        let row = LetterRow {
            id: stored.id,
            at: stored.at,
            reason: stored.reason,
            detail: stored.detail,
            routing_key: stored.routing_key,
            flow_id: stored.flow_id,
            run_id: stored.run_id,
            lane: stored.lane,
            queue: stored.queue,
            size: stored.size,
            body_start: envelope.encoding().start_of(&envelope.body),
        };
        Ok(Self { row, admitted: stored.admitted, envelope })
    }
}

fn letters(rows: Vec<Stored>) -> sqlx::Result<Vec<StoredLetter>> {
    rows.into_iter().map(StoredLetter::try_from).collect()
}

impl<Access> LetterStore<'_, Access> {
    /// Newest first.
    pub async fn list(self, filter: &LetterFilter, window: Window) -> Result<Listed<LetterRow>> {
        let (fields, run) = filter.arguments(self.tx.now());
        let select = query_file_as!(
            Stored,
            "src/ledger/sql/letters/list.sql",
            &filter.ids,
            fields,
            run,
            window.to_fetch(),
            window.to_skip(),
        );
        Ok(window.of(letters(select.fetch_all(self.tx.sql()).await?)?).map(|letter| letter.row))
    }

    /// The largest groups first.
    pub async fn groups(self, filter: &LetterFilter) -> Result<Vec<LetterGroup>> {
        let (fields, run) = filter.arguments(self.tx.now());
        let select = query_file_as!(
            LetterGroup,
            "src/ledger/sql/letters/groups.sql",
            &filter.ids,
            fields,
            run
        );
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// The id and stored size of each match, oldest first.
    pub async fn sizes(self, filter: &LetterFilter) -> Result<Vec<(i64, i32)>> {
        let (fields, run) = filter.arguments(self.tx.now());
        let select = query_file!("src/ledger/sql/letters/sizes.sql", &filter.ids, fields, run);
        Ok(select
            .fetch_all(self.tx.sql())
            .await?
            .into_iter()
            .map(|row| (row.id, row.size))
            .collect())
    }

    pub async fn load(self, ids: &[i64]) -> Result<Vec<StoredLetter>> {
        let select = query_file_as!(Stored, "src/ledger/sql/letters/load.sql", ids);
        Ok(letters(select.fetch_all(self.tx.sql()).await?)?)
    }

    /// How many letters name each run.
    pub async fn count(self, runs: &[&RunName]) -> Result<Vec<i64>> {
        let count = query_file_scalar!(
            "src/ledger/sql/letters/count_by_run.sql",
            column(runs, |run| run.flow_id.as_str()) as Vec<&str>,
            column(runs, |run| run.run_id.as_str()) as Vec<&str>,
        );
        Ok(count.fetch_all(self.tx.sql()).await?)
    }
}
