//! Cleanups and expiry, which workers do on their own and operators on demand.

pub mod cleanup;
pub mod expiry;
