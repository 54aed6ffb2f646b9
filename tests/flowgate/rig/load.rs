//! A known load: runs of records with repeats among them, and commands with twins.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;

use super::{Message, Rig, command, expect, pause, record};

/// Records between pauses. With them go a command and its twin.
const STEP: u32 = 100;
const FRESH: u32 = 80;
const REPEATS: u32 = STEP - FRESH;

#[derive(Clone, Copy)]
pub struct Load {
    /// Distinct records in each run. A multiple of 80, from 160.
    pub run_size: u32,
    pub per_second: u32,
}

impl Default for Load {
    fn default() -> Self {
        Self { run_size: 800, per_second: if cfg!(debug_assertions) { 1500 } else { 6000 } }
    }
}

impl Load {
    pub fn at(per_second: u32) -> Self {
        Self { per_second, ..Self::default() }
    }
}

/// What was published.
pub struct Published {
    load: Load,
    /// Each record and command by name, with its place in the order of publishing.
    pub(super) items: HashMap<String, usize>,
    pub runs: u32,
    pub messages: u32,
}

impl Published {
    pub fn new(load: Load) -> Self {
        Self { load, items: HashMap::new(), runs: 0, messages: 0 }
    }

    /// The next `STEP` records of the load.
    pub fn step(&mut self) -> Vec<Message> {
        let (steps, run_size) = (self.steps(), self.load.run_size);
        let (run, first) = (steps * FRESH / run_size, steps * FRESH % run_size);
        // No repeat follows its twin directly: at a kill it could be taken for a redelivery of it.
        let repeats = (0..REPEATS).map(|i| first.saturating_sub(60) + i * 4);
        let ids = (first..first + FRESH).chain(repeats).map(|n| format!("{run}-{n}"));
        let mut messages: Vec<_> =
            ids.map(|id| record(&run.to_string(), &id, json!({"note": "x".repeat(200)}))).collect();
        let restart = command(&format!("agent-{steps}"), "restart");
        messages.push(restart.clone().and(json!({"command_id": format!("command-{steps}")})));
        messages.push(restart);
        for name in messages.iter().filter_map(item_name) {
            let place = self.items.len();
            self.items.entry(name).or_insert(place);
        }
        if first == 0 {
            self.runs += 1;
            messages.push(expect(&run.to_string(), json!({"records": run_size})));
        }
        self.messages += STEP;
        messages
    }

    /// Also the number of commands that are skipped.
    pub fn steps(&self) -> u32 {
        self.messages / STEP
    }

    pub fn repeated_records(&self) -> u32 {
        self.steps() * REPEATS
    }

    /// The `records` of each `flow.completed`. The last step's repeats come after the event.
    pub fn counts_at_completion(&self) -> serde_json::Value {
        let size = self.load.run_size;
        json!({"seen": size, "forwarded": size, "duplicates": (size / FRESH - 1) * REPEATS})
    }

    fn is_between_runs(&self) -> bool {
        self.messages > 0 && (self.steps() * FRESH).is_multiple_of(self.load.run_size)
    }
}

pub(super) fn item_name(message: &Message) -> Option<String> {
    let field = match message.key.as_str() {
        "flow.record" => "record_id",
        "command.request" => "command_id",
        _ => return None,
    };
    Some(message.json()[field].as_str()?.to_owned())
}

impl Rig {
    /// Publishes whole runs at a steady rate for as long as `fault` takes.
    pub async fn under_load(&self, load: Load, fault: impl Future<Output = ()>) -> Published {
        let (mut published, is_over) = (Published::new(load), Cell::new(false));
        let publish = async {
            let mut pace = tokio::time::interval(Duration::from_secs(1) * STEP / load.per_second);
            pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !(is_over.get() && published.is_between_runs()) {
                pace.tick().await;
                self.send_all(published.step()).await;
            }
        };
        tokio::join!(publish, async {
            pause(300).await;
            fault.await;
            pause(300).await;
            is_over.set(true);
        });
        published
    }

    /// Publishes this many messages at once.
    pub async fn preload(&self, load: Load, messages: u32) -> Published {
        let mut published = Published::new(load);
        self.send_all(Vec::from_iter((0..messages / STEP).flat_map(|_| published.step()))).await;
        published
    }
}
