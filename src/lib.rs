//! flowgate sits between RabbitMQ producers and consumers. It drops duplicates, forwards the
//! rest, and publishes one `flow.completed` for each run, however often its workers are killed.
//!
//! Producers and consumers need only [`message::input`] and [`message::event`]. To do from code
//! what the command line does, start at [`ops::Ops`].
//!
//! # Modules
//!
//! Imports point one way, down this list.
//!
//! | Module | Job |
//! | --- | --- |
//! | `cli`, `web` | parse, call `ops`, render |
//! | [`ops`] | what an operator can ask or do |
//! | `worker` | admit, release, clean up, expire |
//! | `broker`, `cache`, `ledger` | RabbitMQ, Redis, PostgreSQL |
//! | [`rules`] | verdicts, completion, command windows; no I/O, no clock |
//! | [`message`] | bytes to typed messages, and events; no I/O, no clock |
//!
//! # Invariants
//!
//! - An input is acknowledged only after its outcome has committed.
//! - A message reaches `NS.out` only when the broker moves it from a holding queue, and only if
//!   the transaction that put it there committed. Direct delivery of records is the one exception.
//! - PostgreSQL is the truth. Redis holds only facts that cannot change, so losing it costs speed.
//! - Time is PostgreSQL's clock, and idleness is measured by ticks that travel with the messages.
//! - An outage never makes a dead letter.

mod broker;
mod cache;
#[doc(hidden)]
pub mod cli;
pub mod config;
mod fault;
mod ledger;
pub mod message;
pub mod ops;
mod retry;
pub mod rules;
mod telemetry;
mod web;
mod worker;
