//! The guarantee under faults. Tests that take long are ignored by `make test` and run by `make chaos`.

mod broker;
mod checker;
mod downstream;
pub mod policies;
mod postgres;
mod redis;
mod steps;
pub mod workers;

use crate::rig::{Rig, Settings, until};

/// AMQP methods, by their class and method ids.
pub const PUBLISH: &[u8] = &[0, 60, 0, 40];
pub const ACK: &[u8] = &[0, 60, 0, 80];
pub const NACK: &[u8] = &[0, 60, 0, 120];

async fn two_workers(settings: Settings<'_>) -> Rig {
    let gate = Rig::with(settings).await;
    gate.add_worker().await;
    gate
}

/// Waits until more records reach the consumer's queue than were on their way already.
async fn work_goes_on(gate: &Rig) {
    let sink = gate.name("sink");
    let before = gate.amqp.depth(&sink).await;
    until("work to go on", async || gate.amqp.depth(&sink).await > before + 1000).await;
}
