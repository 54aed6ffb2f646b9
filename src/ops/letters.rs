//! Looking at dead letters, and discarding them.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{BadRequest, Fate, LetterFilter, LetterGroup, LetterRow, NotFound, Ops, persist};
use crate::broker::Envelope;
use crate::ledger::audit::{About, Entry, Happening};
use crate::ledger::letters::StoredLetter;
use crate::message::{Kind, Origin};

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
}

pub(super) fn envelope(letter: &mut StoredLetter) -> Result<Envelope> {
    let envelope = Envelope::unpack(&letter.properties, std::mem::take(&mut letter.body));
    envelope.with_context(|| {
        format!("the stored properties of dead letter {} are damaged", letter.row.id)
    })
}

impl Letter {
    /// The body as people can read it.
    pub fn text(&self) -> Option<&String> {
        self.body.as_ref().or(self.body_unpacked.as_ref())
    }
}

impl TryFrom<StoredLetter> for Letter {
    type Error = anyhow::Error;

    fn try_from(mut stored: StoredLetter) -> Result<Self> {
        let envelope = envelope(&mut stored)?;
        let properties = envelope.describe();
        let body_unpacked = match envelope.readable_body() {
            Cow::Owned(unpacked) => String::from_utf8(unpacked).ok(),
            Cow::Borrowed(_) => None,
        };
        let (body, body_base64) = match String::from_utf8(envelope.body) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(BASE64_STANDARD.encode(binary.as_bytes()))),
        };
        Ok(Self { row: stored.row, properties, body, body_base64, body_unpacked })
    }
}

impl Ops {
    /// Newest first.
    pub async fn letters(&self, filter: &LetterFilter, limit: i64) -> Result<Vec<LetterRow>> {
        Ok(self.read().await?.list_letters(filter, limit).await?)
    }

    /// By reason and cause, the largest group first.
    pub async fn letter_groups(&self, filter: &LetterFilter) -> Result<Vec<LetterGroup>> {
        Ok(self.read().await?.letter_groups(filter).await?)
    }

    pub async fn letter(&self, id: i64) -> Result<Letter> {
        let stored = self.read().await?.load_letters(&[id], false).await?.pop();
        stored.ok_or_else(|| NotFound(format!("there is no dead letter {id}")))?.try_into()
    }

    /// An empty filter selects nothing by accident: it needs `all`.
    pub async fn select(&self, filter: &LetterFilter, all: bool) -> Result<Selection> {
        if !all && *filter == LetterFilter::default() {
            bail!(BadRequest(
                "say which letters: by id, by a filter such as the reason, or all".to_owned()
            ));
        }
        let sizes = self.read().await?.letter_sizes(filter).await?;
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
    pub async fn export(
        &self,
        selection: &Selection,
        mut each: impl FnMut(Letter) -> Result<()>,
    ) -> Result<()> {
        for chunk in &selection.chunks {
            let letters = self.read().await?.load_letters(chunk, false).await?;
            letters.into_iter().try_for_each(|letter| each(letter.try_into()?))?;
        }
        match selection.absent.first() {
            Some(id) => Err(NotFound(format!("there is no dead letter {id}")).into()),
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
            fates.extend(Fate::complete(chunk, discarded));
            progress(chunk.len());
        }
        Ok(fates)
    }

    async fn discard_chunk(&self, ids: &[i64], dry_run: bool) -> crate::fault::Result<Vec<Fate>> {
        let mut tx = self.backend.ledger.write().await?;
        let mut letters = tx.load_letters(ids, true).await?;
        let origin =
            |letter| envelope(letter).map(|envelope| Origin::of(&envelope.readable_body()));
        let abouts: Vec<_> = letters
            .iter_mut()
            .map(|letter| About::from(origin(letter).unwrap_or_default()))
            .collect();
        let entries = letters.iter().zip(&abouts).map(|(StoredLetter { row, .. }, about)| Entry {
            what: Happening::Discarded(Kind::of(&row.routing_key)),
            about,
            detail: Some(format!("dead letter {} ({}): {}", row.id, row.reason, row.detail)),
        });
        if !dry_run {
            tx.audit(&Vec::from_iter(entries)).await?;
            tx.delete_letters(ids).await?;
            tx.commit().await?;
        }
        let fate = |letter: &StoredLetter| Fate {
            id: letter.row.id,
            outcome: "discarded",
            reason: "operator",
            detail: None,
        };
        Ok(letters.iter().map(fate).collect())
    }
}
