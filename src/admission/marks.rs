//! Redis's part in admission: its marks spare PostgreSQL the reading of slots that only repeat.

use std::collections::HashMap;

use super::Input;
use crate::cache::{Cache, Mark};
use crate::message::SlotKey;

/// What Redis should be told after a commit.
#[derive(Default)]
pub struct Marks {
    pub(super) filled: HashMap<SlotKey, Mark>,
    /// These hold no slot, so no cleanup would find their keys.
    pub(super) refused: Vec<SlotKey>,
}

/// Passes the batch's records, pages, job reports and plain messages through Redis.
pub async fn screen(cache: &Cache, inputs: &mut [Input]) {
    let mut slots: Vec<_> = inputs.iter().filter_map(Input::slot_key).collect();
    slots.sort_unstable();
    slots.dedup();
    let marks = cache.screen(&slots).await;
    for input in inputs {
        let index = input.slot_key().and_then(|slot| slots.binary_search(&slot).ok());
        input.mark = index.and_then(|index| *marks.get(index)?);
    }
}

impl Marks {
    pub async fn write(self, cache: &Cache) {
        cache.mark(&Vec::from_iter(self.filled)).await;
        if !self.refused.is_empty() {
            // If Redis is away, the keys expire by themselves.
            let _ = cache.forget(&[self.refused], false).await;
        }
    }
}
