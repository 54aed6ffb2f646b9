//! The outbox: batches that have been admitted and that the broker has not confirmed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{query_file, query_file_scalar};

use super::Write;
use super::lanes::{Ownership, Term, Trouble};
use super::packing::{pack, unpack};
use super::stores::OutboxStore;
use crate::fault::{Fault, Result};
use crate::message::LaneName;

/// The time since a message was admitted: by PostgreSQL's clock until it was read, then by ours.
#[derive(Clone, Copy, Debug)]
pub struct Age {
    when_read: Duration,
    read_at: Instant,
}

impl Age {
    pub fn of_seconds(seconds: f64) -> Self {
        let when_read = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Self { when_read, read_at: Instant::now() }
    }

    pub fn now(self) -> Duration {
        self.when_read + self.read_at.elapsed()
    }
}

/// Messages that one transaction put in a lane's outbox.
#[derive(Debug)]
pub struct Batch {
    /// Its place in the order of sending.
    pub position: i64,
    /// It holds events about runs, which go out only when every earlier batch is confirmed.
    pub is_events: bool,
    pub count: i32,
    /// Encoded entries, end to end.
    pub messages: Vec<u8>,
    pub age: Age,
}

/// What one transaction adds to a lane's outbox.
#[derive(Default)]
pub struct NewBatches {
    messages: Option<Batch>,
    /// Those about runs. They go last.
    events: Option<Batch>,
}

impl NewBatches {
    /// Counts one more entry into a batch, and returns the bytes to append it to.
    pub fn next_entry(&mut self, is_events: bool) -> &mut Vec<u8> {
        let batch = if is_events { &mut self.events } else { &mut self.messages };
        let batch = batch.get_or_insert_with(|| Batch {
            position: 0,
            is_events,
            count: 0,
            messages: Vec::new(),
            age: Age::of_seconds(0.0),
        });
        batch.count += 1;
        &mut batch.messages
    }
}

/// A lane's outbox in figures.
#[derive(Debug)]
pub struct OutboxFigures {
    pub lane: LaneName,
    /// A worker has it in its settings.
    pub is_served: bool,
    pub owner: Option<String>,
    pub owner_problems: Vec<String>,
    /// Since its owner last reported, or let go.
    pub seconds_unattended: f64,
    pub trouble: Option<Trouble>,
    pub unsent: i64,
    pub parked: i64,
    pub parked_bytes: i64,
    /// Events that go out through this lane once other lanes have sent their runs' messages.
    pub waiting_events: i64,
    pub oldest_seconds: f64,
}

impl OutboxFigures {
    /// All that the broker has not confirmed.
    pub fn waiting(&self) -> i64 {
        self.unsent + self.parked + self.waiting_events
    }
}

/// What one takeover counted as sent on the word of a receipt.
#[derive(Debug, Serialize)]
pub struct Settlement {
    pub at: DateTime<Utc>,
    pub messages: i64,
}

impl<Access> OutboxStore<'_, Access> {
    /// The batches after a position, in order: at least one, and more until they pass `bytes`.
    pub async fn batches_after(
        self,
        lane: &LaneName,
        position: i64,
        bytes: usize,
    ) -> Result<Vec<Batch>> {
        let select =
            query_file!("src/ledger/sql/outbox/read.sql", lane.as_str(), position, bytes as i64);
        let mut batches = Vec::new();
        for row in select.fetch_all(self.tx.sql()).await? {
            batches.push(Batch {
                position: row.position,
                is_events: row.is_events,
                count: row.count,
                messages: unpack(row.messages)?,
                age: Age::of_seconds(row.age),
            });
        }
        Ok(batches)
    }

    /// By lane, newest first.
    pub async fn settlements(self) -> Result<HashMap<String, Vec<Settlement>>> {
        let mut by_lane: HashMap<_, Vec<_>> = HashMap::new();
        for row in
            query_file!("src/ledger/sql/outbox/settlements.sql").fetch_all(self.tx.sql()).await?
        {
            by_lane
                .entry(row.lane)
                .or_default()
                .push(Settlement { at: row.at, messages: row.messages });
        }
        Ok(by_lane)
    }

    pub async fn figures(self) -> Result<Vec<OutboxFigures>> {
        let rows =
            query_file!("src/ledger/sql/outbox/overview.sql").fetch_all(self.tx.sql()).await?;
        let figures = rows.into_iter().map(|row| OutboxFigures {
            lane: row.name.into(),
            is_served: row.is_served,
            waiting_events: row.waiting_events,
            owner: row.owner,
            owner_problems: row.owner_problems.unwrap_or_default(),
            seconds_unattended: row.seconds_unattended,
            trouble: Trouble::read(row.trouble),
            unsent: row.unsent,
            parked: row.parked,
            parked_bytes: row.parked_bytes,
            oldest_seconds: row.oldest_seconds,
        });
        Ok(figures.collect())
    }
}

impl OutboxStore<'_, Write> {
    /// Adds batches to a lane, and returns them with their positions. With a term, it fails unless that
    /// is still the lane's. The lane stays locked, so this is a transaction's last step.
    pub async fn append(
        self,
        lane: &LaneName,
        term: Option<Term>,
        NewBatches { messages, events }: NewBatches,
    ) -> Result<Vec<Batch>> {
        let [packed_messages, packed_events] =
            [&messages, &events].map(|batch| batch.as_ref().map(|batch| pack(&batch.messages)));
        let append = query_file_scalar!(
            "src/ledger/sql/outbox/append.sql",
            lane.as_str(),
            term.map(|term| term.0),
            packed_messages.as_deref(),
            messages.as_ref().map(|batch| batch.count),
            packed_events.as_deref(),
            events.as_ref().map(|batch| batch.count),
        );
        let before = append.fetch_optional(self.tx.sql()).await?.ok_or(Fault::LaneLost)?;
        let batches = messages.into_iter().chain(events).zip(before + 1..);
        Ok(batches.map(|(batch, position)| Batch { position, ..batch }).collect())
    }

    /// Gives back the disk that sent batches took.
    pub async fn shrink(self) -> Result<()> {
        query_file!("src/ledger/sql/outbox/shrink.sql").execute(self.tx.sql()).await?;
        Ok(())
    }

    /// Leaves only these entries in a batch.
    pub async fn rewrite_batch(
        self,
        lane: &LaneName,
        position: i64,
        entries: &[&[u8]],
    ) -> Result<()> {
        let (messages, count) = (entries.concat(), entries.len() as i32);
        query_file!("src/ledger/sql/outbox/rewrite.sql", lane.as_str(), position, messages, count)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }

    /// Keeps a copy of the batches before `position`, and of the first entries of that one.
    pub async fn list_receipted(
        self,
        sent_in: &Ownership,
        position: i64,
        entries: &[&[u8]],
    ) -> Result<()> {
        query_file!(
            "src/ledger/sql/outbox/list_receipted.sql",
            sent_in.lane.as_str(),
            sent_in.term.0,
            position,
            entries.concat(),
            entries.len() as i32,
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// Puts what was settled by receipt back in the outbox, and returns how many messages that is.
    pub async fn resend_receipted(
        self,
        lane: &LaneName,
        sent_in: Option<Term>,
        settled_within: Option<Duration>,
    ) -> Result<i64> {
        let resend = query_file_scalar!(
            "src/ledger/sql/outbox/resend.sql",
            lane.as_str(),
            sent_in.map(|term| term.0),
            settled_within.map(|age| age.as_secs_f64()),
        );
        Ok(resend.fetch_one(self.tx.sql()).await?)
    }
}
