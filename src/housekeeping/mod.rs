//! What is done in time and not for a message: cleanups, expiry and timeouts.

pub mod cleanup;
pub mod expiry;
pub mod timeouts;
