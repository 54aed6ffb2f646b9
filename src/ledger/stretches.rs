//! Slots that a batch fills under consecutive values of `seq` share a row, which is called a stretch.
//!
//! No message changes such a slot, and forgetting one splits its stretch first. The table's key keeps two
//! transactions from adding the same row, but not from adding rows that overlap. That needs a check of its own.

use crate::message::Key;
use crate::rules::Stamp;
use crate::rules::filter::{Slot, SlotName};

/// Seven such rows fill a page.
const LONGEST: usize = 64;

pub type ChangedSlot<'a> = (&'a SlotName, &'a Slot, Option<Stamp>);

/// Cuts sorted slots into those that each row holds.
pub fn by_row<'a, 'b>(slots: &'b [ChangedSlot<'a>]) -> Vec<&'b [ChangedSlot<'a>]> {
    let consecutive =
        slots.chunk_by(|before @ ((run, key), ..), after @ ((next_run, next), ..)| {
            run == next_run && is_next(key, next) && may_share_row(before) && may_share_row(after)
        });
    consecutive.flat_map(|slots| slots.chunks(LONGEST)).collect()
}

/// It is new, and has nothing to store but its item.
fn may_share_row(((_, key), slot, stamp): &ChangedSlot<'_>) -> bool {
    key.is_seq_number() && stamp.is_none() && **slot == Slot::new(slot.item)
}

/// Whether they differ only in their last byte, and there by one.
fn is_next(key: &Key, next: &Key) -> bool {
    match (key.as_bytes(), next.as_bytes()) {
        ([stem @ .., last], [next_stem @ .., next_last]) => {
            stem == next_stem && last.checked_add(1) == Some(*next_last)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::message::{ItemKey, Kind, RunKey, Space};

    fn lengths(space: Space, numbers: impl IntoIterator<Item = u64>, revised: u64) -> Vec<usize> {
        let slots = Vec::from_iter(numbers.into_iter().map(|number| {
            let name = (RunKey(Uuid::nil()), Key::numbered(Kind::Record, space, number));
            (name, Slot { revision: (number == revised).into(), ..Slot::new(ItemKey(Uuid::nil())) })
        }));
        let changed = Vec::from_iter(slots.iter().map(|(name, slot)| (name, slot, None)));
        by_row(&changed).iter().map(|row| row.len()).collect()
    }

    #[test]
    fn only_plain_slots_of_consecutive_seqs_share_a_row() {
        assert_eq!(lengths(Space::Seq, [1, 2, 3, 5, 7, 8], 0), [3, 1, 2]);
        assert_eq!(lengths(Space::Seq, 150..260, 0), [64, 42, 4]);
        assert_eq!(lengths(Space::Seq, 1..=5, 3), [2, 1, 2]);
        assert_eq!(lengths(Space::Id, 1..=3, 0), [1, 1, 1]);
    }
}
