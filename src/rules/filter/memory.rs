//! Rule 2, which remembers what was last forwarded under each id, and the newest version of each.

use chrono::{DateTime, Utc};

use super::{Candidate, Claim, Filter, Slot, SlotName, Verdict};
use crate::message::{ContentHash, FlowKey, Item, ItemKey, Key, MessageId, Version};
use crate::rules::{Rule, Span};

pub type MemoryName = (FlowKey, Key);

/// What was last forwarded under an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Memory {
    pub content: ContentHash,
    /// Version 1 stored it, so `content` lacks the routing key and matches any.
    pub is_keyless: bool,
    pub forwarded_as: MessageId,
    pub at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
    /// The newest that has been seen under the id.
    pub version: Option<Version>,
}

impl Memory {
    /// Shortening the setting that says how long it lasts takes effect at once.
    pub(super) fn end(&self, setting: Span) -> DateTime<Utc> {
        self.expires_at.min(self.at + setting.0)
    }

    fn holds(&self, item: &Item) -> bool {
        self.content == if self.is_keyless { item.content } else { item.content.under(item.route) }
    }
}

impl Candidate<'_> {
    /// Line 1 of two orders is two items, so a subflow is exempt unless the settings say otherwise.
    fn has_memory(&self) -> bool {
        !self.rules.memory.0.is_zero() && (!self.place.in_subflow || self.rules.subflow_memory)
    }

    /// `None` if rule 2 does not apply.
    pub fn memory_name(&self) -> Option<MemoryName> {
        let id = self.message.item.id.as_ref().filter(|_| self.has_memory())?;
        Some((self.message.flow, id.clone()))
    }

    /// Where rule 2 does not apply, the run remembers the newest version.
    pub(super) fn version_name(&self) -> Option<SlotName> {
        let item = &self.message.item;
        let id = item.id.as_ref().filter(|_| item.version.is_some() && !self.has_memory())?;
        Some((self.message.run, Key::newest_version(id)))
    }
}

impl Filter {
    fn live_memory(&self, candidate: &Candidate<'_>, name: &MemoryName) -> Option<&Memory> {
        self.memory.get(name).filter(|memory| self.now < memory.end(candidate.rules.memory))
    }

    pub(super) fn differs_from_memory(&self, candidate: &Candidate<'_>) -> bool {
        let memory = candidate.memory_name().and_then(|name| self.live_memory(candidate, &name));
        memory.is_some_and(|memory| !memory.holds(&candidate.message.item))
    }

    pub(super) fn compare_with_memory(&mut self, candidate: &Candidate<'_>, verdict: &mut Verdict) {
        let Some(name) = candidate.memory_name() else { return };
        let (item, known) = (&candidate.message.item, self.live_memory(candidate, &name));
        let content = item.content.under(item.route);
        verdict.against = known.map(|known| known.forwarded_as);
        if let Some(known) = known
            && known.holds(item)
            && !self.has_failed(known.forwarded_as)
        {
            verdict.duplicate = Some(Rule::Unchanged);
            if known.is_keyless {
                self.memory.put(name, Memory { content, is_keyless: false, ..known.clone() });
            }
            return;
        }
        let memory = Memory {
            content,
            is_keyless: false,
            forwarded_as: verdict.id,
            at: self.now,
            expires_at: self.now + candidate.rules.memory.0,
            version: known.and_then(|known| known.version.clone()),
        };
        self.memory.put(name, memory);
    }

    fn has_failed(&self, record: MessageId) -> bool {
        self.reports.get(&record).map_or_else(|| self.failed.contains(&record), Option::is_some)
    }

    /// A first report of failure makes rule 2 forget the record, until an `ok` supersedes it.
    pub(super) fn note_report(&mut self, candidate: &Candidate<'_>, claim: Claim) {
        let item = &candidate.message.item;
        if let Some(record) = item.reports_on
            && candidate.has_memory()
            && item.failed == (claim == Claim::First)
        {
            self.reports.insert(record, item.failed.then(|| self.now + candidate.rules.memory.0));
        }
    }

    /// With the message that was last forwarded, if this one has a version to compare.
    pub(super) fn newest_version(&self, candidate: &Candidate<'_>) -> Option<(Version, MessageId)> {
        candidate.message.item.version.as_ref()?;
        if let Some(name) = candidate.version_name() {
            let row = self.live_slot(candidate, &name)?;
            return Some((row.version.clone()?, MessageId(row.item.0)));
        }
        let memory = self.live_memory(candidate, &candidate.memory_name()?)?;
        Some((memory.version.clone()?, memory.forwarded_as))
    }

    /// For a message that is not stale. A duplicate counts too, since its version may be left out of its content.
    pub(super) fn note_version(&mut self, candidate: &Candidate<'_>, verdict: &mut Verdict) {
        let version = &candidate.message.item.version;
        if version.is_none() || self.newest_version(candidate).map(|(newest, _)| newest) == *version
        {
            return;
        }
        if let Some(name) = candidate.version_name() {
            let row = Slot {
                item: ItemKey(verdict.id.0),
                version: version.clone(),
                ..candidate.new_slot(self.now)
            };
            verdict.rows_added += i64::from(self.slots.put(name, row));
        } else if let Some(name) = candidate.memory_name() {
            self.memory.update(&name, |memory| memory.version = version.clone());
        }
    }
}
