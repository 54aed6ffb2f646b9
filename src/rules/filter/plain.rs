//! The rule for plain lanes: a message is a duplicate if its id was forwarded within the window.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::{Filter, Memory, MemoryName};
use crate::message::{ContentHash, MessageId, PlainId};
use crate::rules::Span;

impl PlainId {
    pub fn memory_name(&self) -> MemoryName {
        (self.lane, self.key.clone())
    }
}

impl Filter {
    /// Returns the message that this one repeats. If there is none, it remembers this one under `new_id`.
    pub fn judge_plain(
        &mut self,
        id: &PlainId,
        window: Span,
        new_id: MessageId,
    ) -> Option<MessageId> {
        let name = id.memory_name();
        if let Some(known) = self.memory.get(&name).filter(|known| self.now < known.end(window)) {
            return Some(known.forwarded_as);
        }
        let memory = Memory {
            content: ContentHash(Uuid::nil()),
            is_keyless: false,
            forwarded_as: new_id,
            at: self.now,
            expires_at: self.now + window.0,
            version: None,
        };
        self.memory.put(name, memory);
        None
    }

    /// When an id that has been judged may pass again.
    pub fn end_of_window(&self, id: &PlainId, window: Span) -> Option<DateTime<Utc>> {
        Some(self.memory.get(&id.memory_name())?.end(window))
    }
}
