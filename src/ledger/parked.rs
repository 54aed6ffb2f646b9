//! Messages that a consumer's queue refused, and those that wait behind them.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{query_file, query_file_as, query_file_scalar};

use super::outbox::Age;
use super::stores::ParkedStore;
use super::{Write, column, storable};
use crate::fault::Result;
use crate::message::{LaneName, RunKey};

/// The most that one call returns, beyond its first message.
const CHUNK_BYTES: i64 = 4 << 20;

/// A message to park.
#[derive(Debug)]
pub struct ToPark<'a> {
    pub key: String,
    pub public_id: Option<String>,
    pub run: Option<RunKey>,
    pub parent: Option<RunKey>,
    /// It is an event, and waits for its run's parked messages and not for its key.
    pub waits_for_run: bool,
    pub encoded: &'a [u8],
    pub age: Age,
    pub expiration: Option<Duration>,
}

/// A message that is parked.
#[derive(Debug)]
pub struct Parked {
    pub id: i64,
    pub key: String,
    /// One encoded entry.
    pub message: Vec<u8>,
    /// In seconds.
    pub age: f64,
}

/// The messages that are parked under one key.
#[derive(Debug, Serialize)]
pub struct ParkedKey {
    /// A routing key, or the name of the queue that a replay goes back to.
    pub key: String,
    /// They are events that wait for their runs' messages, and were not refused themselves.
    pub waits_for_run: bool,
    pub messages: i64,
    pub bytes: i64,
    pub since: DateTime<Utc>,
}

impl<Access> ParkedStore<'_, Access> {
    /// The key that has waited longest comes first.
    pub async fn keys(self, lane: &LaneName) -> Result<Vec<ParkedKey>> {
        let select = query_file_as!(ParkedKey, "src/ledger/sql/parked/keys.sql", lane.as_str());
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// Those of the keys that still have messages to try.
    pub async fn keys_left(self, lane: &LaneName, keys: &[String]) -> Result<HashSet<String>> {
        let select = query_file_scalar!("src/ledger/sql/parked/keys_left.sql", lane.as_str(), keys);
        Ok(select.fetch_all(self.tx.sql()).await?.into_iter().collect())
    }

    /// Up to so many of the oldest messages of each key.
    pub async fn first(
        self,
        lane: &LaneName,
        keys: &[String],
        counts: &[i64],
    ) -> Result<Vec<Parked>> {
        let select = query_file_as!(
            Parked,
            "src/ledger/sql/parked/first.sql",
            lane.as_str(),
            keys,
            counts,
            CHUNK_BYTES
        );
        Ok(select.fetch_all(self.tx.sql()).await?)
    }

    /// Those of the runs that have a parked message, or a subflow with a parked event.
    pub async fn runs(self, runs: &[RunKey]) -> Result<HashSet<RunKey>> {
        let select =
            query_file_scalar!("src/ledger/sql/parked/runs.sql", &column(runs, |run| run.0));
        Ok(select.fetch_all(self.tx.sql()).await?.into_iter().map(RunKey).collect())
    }
}

impl ParkedStore<'_, Write> {
    pub async fn add(self, lane: &LaneName, messages: &[ToPark<'_>]) -> Result<()> {
        query_file!(
            "src/ledger/sql/parked/add.sql",
            lane.as_str(),
            column(messages, |message| message.key.as_str()) as Vec<&str>,
            column(messages, |message| message.run.map(|run| run.0)) as Vec<Option<uuid::Uuid>>,
            column(messages, |message| message.parent.map(|run| run.0)) as Vec<Option<uuid::Uuid>>,
            &column(messages, |message| message.waits_for_run),
            column(messages, |message| message.encoded) as Vec<&[u8]>,
            &column(messages, |message| message.age.now().as_secs_f64()),
            column(messages, |message| message.expiration.map(|left| left.as_secs_f64()))
                as Vec<Option<f64>>,
            column(messages, |message| message.public_id.as_deref().map(storable))
                as Vec<Option<String>>,
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// Deletes and returns a chunk of a key's oldest messages or, with no key, of expired ones.
    pub async fn take(self, lane: &LaneName, key: Option<&str>) -> Result<Vec<Parked>> {
        let take = query_file_as!(
            Parked,
            "src/ledger/sql/parked/take.sql",
            lane.as_str(),
            key,
            CHUNK_BYTES
        );
        Ok(take.fetch_all(self.tx.sql()).await?)
    }

    pub async fn delete(self, ids: &[i64]) -> Result<()> {
        query_file!("src/ledger/sql/parked/delete.sql", ids).execute(self.tx.sql()).await?;
        Ok(())
    }

    /// Lets each event whose run has nothing parked ahead of it take its turn under its key.
    pub async fn release_events(self, lane: &LaneName) -> Result<()> {
        query_file!("src/ledger/sql/parked/release_events.sql", lane.as_str())
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }
}
