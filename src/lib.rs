//! flowgate sits between RabbitMQ producers and consumers. It drops duplicates, forwards the
//! rest, and publishes one `flow.completed` for each run, however often its workers are killed.
//!
//! Producers and consumers need only [`message::input`] and [`message::event`]. To do from code
//! what the command line does, start at [`ops::Ops`]. [`run`] runs a worker inside your own program.
//!
//! # Modules
//!
//! Imports point one way, down this list.
//!
//! | Module | Job |
//! | --- | --- |
//! | `cli`, `web` | parse, call `ops`, render |
//! | [`ops`] | what an operator can ask or do |
//! | `worker` | own lanes, take their input and send their outboxes; run the timers |
//! | `admission`, `housekeeping` | judge a batch; clean up and expire |
//! | `outbox`, `backend` | what a transaction sends; the three servers together |
//! | `broker`, `cache`, `ledger` | RabbitMQ, Redis, PostgreSQL |
//! | `rules` | duplicates, completion, command windows; no I/O, no clock |
//! | [`message`] | bytes to typed messages, and events; no I/O, no clock |
//!
//! # Invariants
//!
//! - An input is acknowledged only after its outcome has committed.
//! - A message goes out only through the outbox, and leaves that only on a confirm or a trusted receipt.
//! - Every transaction of a lane's owner checks that it still owns the lane.
//! - PostgreSQL is the truth. Redis holds only facts that cannot change, so losing it costs speed.
//! - Time is PostgreSQL's clock, and idleness is measured by ticks that travel with the messages.
//! - An outage never makes a dead letter.

mod admission;
mod backend;
mod broker;
mod cache;
#[doc(hidden)]
pub mod cli;
pub mod config;
mod fault;
mod heavy;
mod housekeeping;
mod ledger;
pub mod message;
pub mod ops;
mod outbox;
mod retry;
mod rules;
mod service;
mod telemetry;
mod web;
mod worker;

pub use service::run;
