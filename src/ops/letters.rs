//! Looking at dead letters, and discarding them.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::replay::lane_for;
use super::{
    BadRequest, Fate, LetterFilter, LetterGroup, LetterRow, Listed, NotFound, Ops, Outcome, Result,
    Window, persist,
};
use crate::admission;
use crate::ledger::audit::{About, Entry, Happening};
use crate::ledger::letter_lists::StoredLetter;
use crate::message::Kind;

/// Letters in one transaction, by count and by bytes.
const CHUNK_LETTERS: usize = 1000;
const CHUNK_BYTES: i32 = 4 << 20;

/// A dead letter with its whole message.
#[derive(Debug, Serialize)]
pub struct Letter {
    #[serde(flatten)]
    pub row: LetterRow,
    pub properties: Map<String, Value>,
    /// The body, if it is text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    /// The text of a compressed body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_unpacked: Option<String>,
}

/// The letters that a filter matched at one moment, oldest first. Later ones are not touched.
#[derive(Debug, Default)]
pub struct Selection {
    pub(super) chunks: Vec<Vec<i64>>,
    /// Ids that were named and did not match.
    pub(super) absent: Vec<i64>,
}

impl Selection {
    pub fn count(&self) -> usize {
        self.chunks.iter().map(Vec::len).sum()
    }

    /// Keeps only the oldest.
    pub fn truncate(&mut self, mut count: usize) {
        for chunk in &mut self.chunks {
            chunk.truncate(count);
            count -= chunk.len();
        }
        self.chunks.retain(|chunk| !chunk.is_empty());
    }
}

impl Letter {
    /// The body as people can read it.
    pub fn text(&self) -> Option<&String> {
        self.body.as_ref().or(self.body_unpacked.as_ref())
    }
}

impl From<StoredLetter> for Letter {
    fn from(StoredLetter { row, envelope, .. }: StoredLetter) -> Self {
        let properties = envelope.describe();
        let body_unpacked = match envelope.readable_body() {
            Cow::Owned(unpacked) => String::from_utf8(unpacked).ok(),
            Cow::Borrowed(_) => None,
        };
        let (body, body_base64) = match String::from_utf8(envelope.body) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(BASE64_STANDARD.encode(binary.as_bytes()))),
        };
        Self { row, properties, body, body_base64, body_unpacked }
    }
}

impl Ops {
    /// Newest first.
    pub async fn letters(
        &self,
        filter: &LetterFilter,
        window: Window,
    ) -> Result<Listed<LetterRow>> {
        Ok(self.read().await?.letters().list(filter, window).await?)
    }

    /// By reason and cause, the largest group first.
    pub async fn letter_groups(&self, filter: &LetterFilter) -> Result<Vec<LetterGroup>> {
        Ok(self.read().await?.letters().groups(filter).await?)
    }

    pub async fn letter(&self, id: i64) -> Result<Letter> {
        let stored = self.read().await?.letters().load(&[id]).await?.pop();
        stored.map(Letter::from).ok_or_else(|| no_letter(id))
    }

    /// An empty filter selects nothing by accident: it needs `all`.
    pub async fn select(&self, filter: &LetterFilter, all: bool) -> Result<Selection> {
        if !all && *filter == LetterFilter::default() {
            return Err(BadRequest(
                "say which letters: by id, by a filter such as the reason, or all".to_owned(),
            ));
        }
        let sizes = self.read().await?.letters().sizes(filter).await?;
        let mut selection = Selection { absent: filter.ids.clone(), ..Selection::default() };
        selection.absent.retain(|id| sizes.binary_search_by_key(id, |letter| letter.0).is_err());
        let mut bytes = 0;
        for (id, size) in sizes {
            match selection.chunks.last_mut() {
                Some(chunk) if chunk.len() < CHUNK_LETTERS && bytes < CHUNK_BYTES => {
                    chunk.push(id);
                    bytes += size;
                }
                _ => {
                    selection.chunks.push(vec![id]);
                    bytes = size;
                }
            }
        }
        Ok(selection)
    }

    /// Hands over each letter whole, holding only a chunk in memory.
    pub async fn export<E: From<super::Error>>(
        &self,
        selection: &Selection,
        mut each: impl FnMut(Letter) -> Result<(), E>,
    ) -> Result<(), E> {
        for chunk in &selection.chunks {
            let load = async { self.read().await?.letters().load(chunk).await };
            for letter in load.await.map_err(super::Error::from)? {
                each(letter.into())?;
            }
        }
        match selection.absent.first() {
            Some(&id) => Err(no_letter(id).into()),
            None => Ok(()),
        }
    }

    /// Deletes letters for good, leaving an audit row for each.
    pub async fn discard(
        &self,
        selection: &Selection,
        dry_run: bool,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Fate>> {
        let mut fates: Vec<_> = selection.absent.iter().copied().map(Fate::gone).collect();
        for chunk in &selection.chunks {
            let discarded = persist(|| self.discard_chunk(chunk, dry_run)).await?;
            fates.extend(Fate::for_each_of(chunk, discarded));
            progress(chunk.len());
        }
        Ok(fates)
    }

    async fn discard_chunk(&self, ids: &[i64], dry_run: bool) -> crate::fault::Result<Vec<Fate>> {
        let mut tx = self.write().await?;
        let letters = tx.letters().lock(ids).await?;
        let about = |letter: &StoredLetter| {
            let lane = lane_for(self.config(), &letter.row, &letter.row.routing_key);
            let origin = admission::origin(&letter.envelope, &lane, self.config());
            About { lane: letter.row.lane.clone().map(Into::into), ..origin.into() }
        };
        let abouts: Vec<_> = letters.iter().map(about).collect();
        let entries = letters.iter().zip(&abouts).map(|(StoredLetter { row, .. }, about)| Entry {
            what: Happening::Discarded(
                row.lane.as_ref().map(|_| Kind::Plain).or(Kind::of(&row.routing_key)),
            ),
            about,
            detail: Some(format!(
                "dead letter {} ({}): {}",
                row.id,
                row.reason.as_str(),
                row.detail
            )),
        });
        if !dry_run {
            tx.audit().add(&Vec::from_iter(entries)).await?;
            tx.letters().delete(ids).await?;
            tx.commit().await?;
        }
        let fate =
            |letter: &StoredLetter| Fate::new(letter.row.id, Outcome::Discarded, "operator", None);
        Ok(letters.iter().map(fate).collect())
    }
}

fn no_letter(id: i64) -> super::Error {
    NotFound(format!("there is no dead letter {id}; it may have been replayed or discarded"))
}
