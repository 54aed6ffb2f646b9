//! What is done in time and not for a message: cleanups, compaction, expiry, timeouts and the wiring of lanes.

pub mod cleanup;
pub mod compaction;
pub mod expiry;
pub mod lanes;
pub mod timeouts;
