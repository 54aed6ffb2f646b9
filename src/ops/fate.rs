//! What became of a letter that was replayed or discarded.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{FateGroup, Outcome};

/// What became of one letter.
#[derive(Clone, Debug, Serialize)]
pub struct Fate {
    pub id: i64,
    /// After [`Outcome::DeadLetter`] it is stored still, or again.
    pub outcome: Outcome,
    pub reason: &'static str,
    pub detail: Option<String>,
    /// The id of the new letter, if it went out and came back.
    pub came_back_as: Option<i64>,
}

impl Fate {
    pub(super) fn new(
        id: i64,
        outcome: Outcome,
        reason: &'static str,
        detail: Option<String>,
    ) -> Self {
        Self { id, outcome, reason, detail, came_back_as: None }
    }

    pub(super) fn gone(id: i64) -> Self {
        let detail = "there is no such letter; someone may have just replayed or discarded it";
        Self::new(id, Outcome::Gone, "not_found", Some(detail.to_owned()))
    }

    /// A fate for each of `ids`, from the fates of those that were found. Both are in order.
    pub(super) fn for_each_of(ids: &[i64], found: Vec<Self>) -> impl Iterator<Item = Self> {
        let mut found = found.into_iter().peekable();
        ids.iter()
            .map(move |&id| found.next_if(|fate| fate.id == id).unwrap_or_else(|| Self::gone(id)))
    }

    pub fn grouped(fates: &[Self]) -> Vec<FateGroup> {
        let mut groups = BTreeMap::new();
        for fate in fates {
            let kind = (fate.outcome, fate.reason, fate.came_back_as.is_some());
            let group = groups.entry(kind).or_insert_with(|| FateGroup {
                count: 0,
                outcome: fate.outcome,
                reason: fate.reason.to_owned(),
                first_id: fate.id,
                first_detail: fate.detail.clone(),
            });
            group.count += 1;
        }
        groups.into_values().collect()
    }
}
