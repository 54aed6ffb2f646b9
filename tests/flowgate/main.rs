//! The real binary against real RabbitMQ, Redis and PostgreSQL. Each test has a namespace of its
//! own, and a test that breaks a server starts one of its own.

mod asyncapi;
mod audit;
mod changes;
mod cleanup;
mod cli;
mod command_ends;
mod commands;
mod completion;
mod dashboard;
mod delivery;
mod docs;
mod endless;
mod expiry;
mod faults;
mod lanes;
mod letters;
mod limits;
mod managed;
mod messages;
mod model;
mod operating;
mod records;
mod refusals;
mod rig;
mod stretches;
mod sweeps;
mod telemetry;
mod tutorial;
