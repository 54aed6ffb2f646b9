//! Replays and discards that go on in the background, so that any worker's dashboard can show them.

use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query_file, query_file_as, query_file_scalar};

use super::stores::ChangeStore;
use super::{Write, storable};
use crate::fault::Result;
use crate::rules::Outcome;

/// What is done with the letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Action {
    Replay,
    Discard,
}

/// How many letters had one outcome and reason, with the first of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FateGroup {
    pub count: u64,
    pub outcome: Outcome,
    pub reason: String,
    pub first_id: i64,
    pub first_detail: Option<String>,
}

#[derive(Debug)]
pub struct Change {
    pub id: i64,
    pub action: Action,
    pub flow_id: Option<String>,
    pub run_id: Option<String>,
    pub total: i64,
    pub done: i64,
    /// `None` unless it has ended well.
    pub outcomes: Option<Json<Vec<FateGroup>>>,
    pub error: Option<String>,
    /// Its worker has reported within 10 s.
    pub is_attended: bool,
}

/// Which changes to load.
pub enum WhichChange {
    Id(i64),
    OfLetter(i64),
    /// Those that go on, and those that have failed or stopped within the hour.
    Unfinished,
}

impl<Access> ChangeStore<'_, Access> {
    /// Newest first.
    pub async fn list(self, which: WhichChange) -> Result<Vec<Change>> {
        let (id, letter) = match which {
            WhichChange::Id(id) => (Some(id), None),
            WhichChange::OfLetter(letter) => (None, Some(letter)),
            WhichChange::Unfinished => (None, None),
        };
        let select = query_file_as!(Change, "src/ledger/sql/changes/load.sql", id, letter);
        Ok(select.fetch_all(self.tx.sql()).await?)
    }
}

impl ChangeStore<'_, Write> {
    pub async fn add(
        self,
        action: Action,
        total: usize,
        letter: Option<i64>,
        (flow_id, run_id): (Option<&str>, Option<&str>),
    ) -> Result<i64> {
        let add = query_file_scalar!(
            "src/ledger/sql/changes/add.sql",
            action as Action,
            total as i64,
            letter,
            flow_id,
            run_id
        );
        Ok(add.fetch_one(self.tx.sql()).await?)
    }

    pub async fn save(
        self,
        id: i64,
        done: usize,
        outcomes: Option<&[FateGroup]>,
        error: Option<&str>,
    ) -> Result<()> {
        let (outcomes, error) = (outcomes.map(Json), error.map(storable));
        query_file!("src/ledger/sql/changes/save.sql", id, done as i64, outcomes as _, error)
            .execute(self.tx.sql())
            .await?;
        Ok(())
    }
}
