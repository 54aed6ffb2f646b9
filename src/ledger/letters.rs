//! Stores dead letters whole, and deletes them.

use std::collections::HashMap;

use sqlx::{query_file, query_file_scalar};
use uuid::Uuid;

use super::letter_lists::StoredLetter;
use super::stores::LetterStore;
use super::{Write, column, storable};
use crate::fault::Result;
use crate::message::{Fingerprint, Refusal, RunKey};

/// A dead letter to store.
#[derive(Debug)]
pub struct NewLetter<'a> {
    pub refusal: &'a Refusal,
    /// The flow id and run id.
    pub origin: Option<(&'a str, &'a str)>,
    /// The run that its `parent_run` names.
    pub parent: Option<RunKey>,
    pub lane: Option<&'a str>,
    pub public_id: Option<&'a str>,
    pub routing_key: &'a str,
    pub admitted: bool,
    pub queue: Option<&'a str>,
    pub fingerprint: Fingerprint,
    /// It may have been stored already.
    pub in_doubt: bool,
    pub properties: Vec<u8>,
    pub body: &'a [u8],
}

impl LetterStore<'_, Write> {
    /// Stores letters. Each one that is in doubt is dropped if a stored twin accounts for it, so a
    /// redelivery adds no row, while a message that was really sent twice has two.
    pub async fn store(self, mut letters: Vec<NewLetter<'_>>) -> Result<()> {
        let in_doubt = letters.iter().filter(|letter| letter.in_doubt);
        let in_doubt: Vec<_> = in_doubt.map(|letter| letter.fingerprint.0).collect();
        if !in_doubt.is_empty() {
            let twins = query_file!("src/ledger/sql/letters/twins.sql", &in_doubt);
            let twins = twins.fetch_all(self.tx.sql()).await?.into_iter();
            let mut twins: HashMap<_, _> = twins.map(|row| (row.fingerprint, row.count)).collect();
            letters.retain(|letter| {
                let left = twins.entry(letter.fingerprint.0).or_default();
                *left -= i64::from(letter.in_doubt);
                !letter.in_doubt || *left < 0
            });
        }
        if letters.is_empty() {
            return Ok(());
        }
        query_file!(
            "src/ledger/sql/letters/add.sql",
            column(&letters, |letter| letter.refusal.reason.as_str()) as Vec<&str>,
            &column(&letters, |letter| storable(&letter.refusal.cause)),
            &column(&letters, |letter| storable(&letter.refusal.to_string())),
            &column(&letters, |letter| storable(letter.routing_key)),
            column(&letters, |letter| letter.origin.map(|(flow_id, _)| flow_id))
                as Vec<Option<&str>>,
            column(&letters, |letter| letter.origin.map(|(_, run_id)| run_id)) as Vec<Option<&str>>,
            &column(&letters, |letter| letter.admitted),
            column(&letters, |letter| letter.queue.map(storable)) as Vec<Option<String>>,
            &column(&letters, |letter| letter.fingerprint.0),
            column(&letters, |letter| letter.properties.as_slice()) as Vec<&[u8]>,
            column(&letters, |letter| letter.body) as Vec<&[u8]>,
            column(&letters, |letter| letter.lane) as Vec<Option<&str>>,
            column(&letters, |letter| letter.parent.map(|run| run.0)) as Vec<Option<Uuid>>,
            column(&letters, |letter| letter.public_id.map(storable)) as Vec<Option<String>>,
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }

    /// Whoever else wants one of them waits, and then finds it gone or still there.
    pub async fn lock(self, ids: &[i64]) -> Result<Vec<StoredLetter>> {
        let locked = query_file_scalar!("src/ledger/sql/letters/lock.sql", ids)
            .fetch_all(self.tx.sql())
            .await?;
        self.tx.letters().load(&locked).await
    }

    pub async fn delete(self, ids: &[i64]) -> Result<()> {
        query_file!("src/ledger/sql/letters/delete.sql", ids).execute(self.tx.sql()).await?;
        Ok(())
    }

    /// Gives letters that a replay refused again their new reasons.
    pub async fn reword(self, letters: &[(i64, &Refusal)]) -> Result<()> {
        query_file!(
            "src/ledger/sql/letters/reword.sql",
            &column(letters, |(id, _)| *id),
            column(letters, |(_, refusal)| refusal.reason.as_str()) as Vec<&str>,
            &column(letters, |(_, refusal)| storable(&refusal.cause)),
            &column(letters, |(_, refusal)| storable(&refusal.to_string())),
        )
        .execute(self.tx.sql())
        .await?;
        Ok(())
    }
}
