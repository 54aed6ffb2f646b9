//! The guarantee under faults. Tests that take long are ignored by `make test` and run by `make chaos`.

mod broker;
mod changes;
mod checker;
mod cluster;
mod compaction;
mod downstream;
mod policies;
mod postgres;
mod receipts;
mod redelivery;
mod redis;
mod steps;
mod upgrade;
pub mod workers;

use std::process::Command;

use crate::rig::proxy::{Proxy, Trap};
use crate::rig::{Rig, Settings, pause, until};

/// AMQP methods, by their class and method ids.
const BIND: &[u8] = &[0, 50, 0, 20];
const DELETE: &[u8] = &[0, 50, 0, 40];
const UNBIND: &[u8] = &[0, 50, 0, 50];
const ACK: &[u8] = &[0, 60, 0, 80];
const NACK: &[u8] = &[0, 60, 0, 120];
const COMMIT: &[u8] = b"COMMIT\0";

const DATABASE: &str = "DATABASE_URL";
const BROKER: &str = "AMQP_URL";
const REDIS: &str = "REDIS_URL";

/// The broker gets the first records, and the worker never hears that.
const WHILE_SENDING: Trap = Trap { after: &[b"send flows", b"flow.record"], arrives: true };

async fn two_workers(settings: Settings<'_>) -> Rig {
    let gate = Rig::with(settings).await;
    gate.add_worker().await;
    gate
}

/// Waits until more records reach the consumer's queue than were on their way already.
async fn work_goes_on(gate: &Rig) {
    let sink = gate.name("sink");
    let depth = async || gate.amqp.try_depth(&sink).await;
    let before = crate::rig::eventually("the consumer's queue", depth).await;
    until("work to go on", async || depth().await > Some(before + 1000)).await;
}

/// Runs a worker until it reaches a step, and kills it there.
async fn kill_worker_at(gate: &Rig, server: &str, trap: Trap) {
    let mut worker = gate.command(&[]);
    worker.arg("run");
    kill_at(gate, worker, server, trap).await;
}

async fn kill_at(gate: &Rig, mut command: Command, server: &str, trap: Trap) {
    let proxy = Proxy::to(&gate.env[server]).await;
    let mut url = url::Url::parse(&proxy.url).unwrap();
    if server == DATABASE {
        // So that each statement's text is sent every time, in the clear.
        url.query_pairs_mut()
            .append_pair("statement-cache-capacity", "0")
            .append_pair("sslmode", "disable");
    }
    proxy.arm(trap);
    command.env(format!("FLOWGATE_{server}"), url.as_str()).env("FLOWGATE_LOG", "off");
    let mut victim = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    proxy.sprung().await;
    pause(30).await;
    victim.kill().await.unwrap();
}
