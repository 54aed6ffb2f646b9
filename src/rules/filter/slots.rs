//! Rule 1: a slot counts once toward its run's total, and a repeat of its content is a duplicate.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Candidate, Filter, Verdict};
use crate::message::{Item, ItemKey, Key, Kind, RouteHash, RunKey, Version};

pub type SlotName = (RunKey, Key);

/// Rule 1's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// It fills an empty slot.
    First,
    /// Other content for a slot that is filled.
    Update,
    Repeat,
}

/// A row of a run's slots.
///
/// A slot that an id names holds its latest content. Any other holds its first, and each later one
/// has a row of its own. A run that rule 2 does not apply to also has a row for each id's version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub item: ItemKey,
    /// Version 1 stored it, so `item` lacks the routing key and matches any.
    pub is_keyless: bool,
    pub revision: i32,
    pub expires_at: Option<DateTime<Utc>>,
    pub version: Option<Version>,
    /// An operator wants the next message with this content to pass.
    pub is_forgotten: bool,
}

impl Slot {
    pub fn new(item: ItemKey) -> Self {
        Self {
            item,
            is_keyless: false,
            revision: 0,
            expires_at: None,
            version: None,
            is_forgotten: false,
        }
    }

    fn holds(&self, item: &Item) -> bool {
        self.item == if self.is_keyless { item.key } else { item.routed_key() }
    }
}

impl Candidate<'_> {
    pub fn slot_name(&self) -> SlotName {
        (self.message.run, self.message.item.slot.clone())
    }

    /// The row that says that a slot has had this content after its first.
    fn revision_name(&self, route: RouteHash) -> SlotName {
        (self.message.run, Key::revision(self.message.item.key.under(route)))
    }

    /// Where version 1 kept this content, if it has neither `seq` nor an id.
    fn keyless_slot_name(&self) -> Option<SlotName> {
        let (message, item) = (self.message, &self.message.item);
        let slot = |route| Key::of_content(message.kind, item.content, route);
        (self.place.has_keyless_slots
            && item.route != RouteHash::BARE
            && item.slot == slot(item.route))
        .then(|| (message.run, slot(RouteHash::BARE)))
    }

    /// Where its slot is, if its id has been erased.
    fn erased_slot_name(&self) -> Option<SlotName> {
        self.place.has_erased_slots.then(|| (self.message.run, self.message.item.slot.erased()))
    }

    /// A job's report is never forgotten, since it is not forwarded.
    fn may_pass_again(&self, slot: &Slot) -> bool {
        slot.is_forgotten && self.message.kind != Kind::Job
    }

    /// A row for this message. In an endless run it expires.
    pub(super) fn new_slot(&self, now: DateTime<Utc>) -> Slot {
        let expires_at = self.place.is_endless.then(|| now + self.rules.slot_life.0);
        Slot { expires_at, ..Slot::new(self.message.item.routed_key()) }
    }
}

impl Filter {
    /// The rows that are worth reading, besides its own slot, once that has been loaded.
    pub fn further_slots(&self, candidate: &Candidate<'_>) -> Vec<SlotName> {
        let Candidate { message, place, .. } = candidate;
        let mut names = Vec::from_iter(candidate.keyless_slot_name());
        names.extend(candidate.version_name());
        names.extend(candidate.erased_slot_name());
        // Where slots expire, a later content can outlast the first.
        let may_have_revisions =
            message.name.is_default() || self.slots.get(&candidate.slot_name()).is_some();
        if may_have_revisions && !message.item.is_named_by_id() {
            names.push(candidate.revision_name(message.item.route));
        }
        if may_have_revisions && place.has_keyless_slots {
            names.push(candidate.revision_name(RouteHash::BARE));
        }
        names
    }

    /// A slot stops expiring when its run gets a total.
    pub(super) fn live_slot(&self, candidate: &Candidate<'_>, name: &SlotName) -> Option<&Slot> {
        let has_expired = |slot: &&Slot| slot.expires_at.is_some_and(|at| at <= self.now);
        self.slots.get(name).filter(|slot| !(candidate.place.is_endless && has_expired(slot)))
    }

    /// With `is_change_back`, a message passes on to rule 2 even if it equals its slot's content.
    pub(super) fn claim_slot(
        &mut self,
        candidate: &Candidate<'_>,
        is_change_back: bool,
    ) -> Verdict {
        let (message, name) = (candidate.message, candidate.slot_name());
        let repeat = |revision| Verdict::new(Claim::Repeat, message.public_id(revision));
        let Some(slot) = self.live_slot(candidate, &name).cloned() else {
            return self.claim_empty_slot(candidate);
        };
        if slot.holds(&message.item) && candidate.may_pass_again(&slot) {
            return self.replace(candidate, name, Claim::Update, candidate.new_slot(self.now));
        }
        if slot.holds(&message.item) && !(is_change_back && message.item.is_named_by_id()) {
            if slot.is_keyless && message.item.is_named_by_id() && !candidate.in_doubt {
                let item = message.item.routed_key();
                self.slots.put(name, Slot { item, is_keyless: false, ..slot.clone() });
            }
            return repeat(slot.revision);
        }
        let version_1_had_it = self.is_keyless(&candidate.revision_name(RouteHash::BARE));
        if message.item.is_named_by_id() {
            // Version 1 did not record which content was the latest. The upgrade worked that out
            // where it could, and gave those slots a revision.
            if version_1_had_it && slot.is_keyless && (slot.revision == 0 || candidate.in_doubt) {
                return repeat(0);
            }
            return self.replace(candidate, name, Claim::Update, candidate.new_slot(self.now));
        }
        let revision = candidate.revision_name(message.item.route);
        match self.live_slot(candidate, &revision) {
            Some(row) if candidate.may_pass_again(row) => {
                return self.replace(
                    candidate,
                    revision,
                    Claim::Update,
                    candidate.new_slot(self.now),
                );
            }
            Some(row) => return repeat(row.revision),
            None if version_1_had_it => return repeat(0),
            None => {}
        }
        let rows_added = self.slots.put(revision, candidate.new_slot(self.now)).into();
        Verdict { rows_added, ..Verdict::new(Claim::Update, message.public_id(0)) }
    }

    /// The slot may have counted before, under another name.
    fn claim_empty_slot(&mut self, candidate: &Candidate<'_>) -> Verdict {
        let (message, new) = (candidate.message, candidate.new_slot(self.now));
        let former_names = [candidate.keyless_slot_name(), candidate.erased_slot_name()];
        let [keyless, erased] = former_names.map(|name| self.live_slot(candidate, &name?).cloned());
        let (claim, revision) = match (keyless.filter(|slot| slot.is_keyless), erased) {
            (None, None) => {
                return self.replace(candidate, candidate.slot_name(), Claim::First, new);
            }
            (Some(keyless), _) if keyless.is_forgotten => (Claim::Update, 0),
            (None, Some(erased)) if message.kind != Kind::Job => {
                (Claim::Update, erased.revision.wrapping_add(1))
            }
            _ => return Verdict::new(Claim::Repeat, message.public_id(0)),
        };
        let rows_added = self.slots.put(candidate.slot_name(), Slot { revision, ..new }).into();
        Verdict { rows_added, ..Verdict::new(claim, message.public_id(revision)) }
    }

    /// For a stale message. It counts toward the total, but no later message is compared with it.
    pub(super) fn fill_slot(&mut self, candidate: &Candidate<'_>) -> Verdict {
        let name = candidate.slot_name();
        let mut names = std::iter::once(name.clone()).chain(candidate.erased_slot_name());
        if names.any(|name| self.live_slot(candidate, &name).is_some()) {
            return Verdict::new(Claim::Repeat, candidate.message.public_id(0));
        }
        let empty = Slot { item: ItemKey(Uuid::nil()), ..candidate.new_slot(self.now) };
        self.replace(candidate, name, Claim::First, empty)
    }

    /// Each content that a slot is given has a revision, and so an id, of its own.
    fn replace(
        &mut self,
        candidate: &Candidate<'_>,
        name: SlotName,
        claim: Claim,
        new: Slot,
    ) -> Verdict {
        let revision = self.slots.get(&name).map_or(0, |old| old.revision.wrapping_add(1));
        let is_added = self.slots.put(name, Slot { revision, ..new });
        Verdict {
            rows_added: is_added.into(),
            replaces_content: !is_added,
            ..Verdict::new(claim, candidate.message.public_id(revision))
        }
    }

    fn is_keyless(&self, name: &SlotName) -> bool {
        self.slots.get(name).is_some_and(|slot| slot.is_keyless && !slot.is_forgotten)
    }
}
