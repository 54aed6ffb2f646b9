//! Publishes a known load while a fault plays out, then compares it with the output and the audit trail.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::json;

use super::{Message, Rig, command, expect, pause, record};

/// Messages between pauses. A fifth are repeats, and one more is a command.
const STEP: u32 = 100;

#[derive(Clone, Copy)]
pub struct Load {
    /// Distinct records in each run. A multiple of 80.
    pub run_size: u32,
    pub per_second: u32,
}

impl Default for Load {
    fn default() -> Self {
        Self { run_size: 800, per_second: if cfg!(debug_assertions) { 1500 } else { 6000 } }
    }
}

/// What was published: each record and command by name, and the runs.
#[derive(Default)]
pub struct Published {
    items: HashSet<String>,
    runs: u32,
    pub messages: u32,
}

/// Every way in which the output differs from the promise. All zero means that it was kept.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    /// Did not come out, and is in no queue.
    pub lost: usize,
    /// Did not come out, while messages still wait in the queues.
    pub stalled: usize,
    pub repeated: usize,
    pub repeats_with_another_id: usize,
    pub never_published: usize,
    pub missing_events: usize,
    pub repeated_events: usize,
    pub records_after_their_event: usize,
    /// Not audited as forwarded exactly once.
    pub misaudited: usize,
    pub dead_letters: i64,
}

impl Published {
    /// The next `STEP` messages of the load.
    pub fn step(&mut self, load: Load) -> Vec<Message> {
        let (steps, fresh) = (self.messages / STEP, STEP * 4 / 5);
        let (run, first) = (steps * fresh / load.run_size, steps * fresh % load.run_size);
        let repeats = (0..STEP - fresh).map(|i| (first + i * 4).saturating_sub(60));
        let ids = (first..first + fresh).chain(repeats).map(|n| format!("{run}-{n}"));
        let mut messages: Vec<_> =
            ids.map(|id| record(&run.to_string(), &id, json!({"note": "x".repeat(200)}))).collect();
        messages.push(
            command(&format!("agent-{steps}"), "restart")
                .and(json!({"command_id": format!("command-{steps}")})),
        );
        self.items.extend(messages.iter().filter_map(name));
        if first == 0 {
            self.runs += 1;
            messages.push(expect(&run.to_string(), json!({"records": load.run_size})));
        }
        self.messages += STEP;
        messages
    }

    fn is_between_runs(&self, load: Load) -> bool {
        self.messages > 0 && (self.messages * 4 / 5).is_multiple_of(load.run_size)
    }
}

fn name(message: &Message) -> Option<String> {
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
        let (mut published, is_over) = (Published::default(), Cell::new(false));
        let publish = async {
            let mut pace = tokio::time::interval(Duration::from_secs(1) * STEP / load.per_second);
            pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !(is_over.get() && published.is_between_runs(load)) {
                pace.tick().await;
                self.send_all(published.step(load)).await;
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
        let mut published = Published::default();
        self.send_all(Vec::from_iter((0..messages / STEP).flat_map(|_| published.step(load))))
            .await;
        published
    }

    /// Asserts that nothing was lost, repeated or out of place.
    pub async fn assert_exact(&self, published: &Published) {
        let findings = self.check(published, super::PATIENCE).await;
        println!("{} messages in {} runs: {findings:?}", published.messages, published.runs);
        assert_eq!(findings, Findings::default());
    }

    /// The rig's workers must deliver everything without a silence this long. Then they are replaced
    /// by one new worker, which flushes out any repeat that is still on its way.
    pub async fn check(&self, published: &Published, silence: Duration) -> Findings {
        let (mut output, mut awaited) = (Vec::new(), published.items.clone());
        let mut open_runs: HashSet<_> =
            (0..published.runs).map(|run| json!(run.to_string())).collect();
        while !(awaited.is_empty() && open_runs.is_empty())
            && let Some(message) = self.next_within(silence).await
        {
            let seen = Seen::from(message);
            seen.item.as_ref().map(|item| awaited.remove(item));
            if seen.key == "flow.completed" {
                open_runs.remove(&seen.run);
            }
            output.push(seen);
        }
        self.stop_workers().await;
        let mut findings = Findings { missing_events: open_runs.len(), ..Findings::default() };
        if awaited.is_empty() {
            self.add_worker().await;
            output.extend(self.output().await.into_iter().map(Seen::from));
        } else if self.is_anything_queued().await {
            findings.stalled = awaited.len();
        } else {
            findings.lost = awaited.len();
        }
        findings.compare(published, &output);
        let once =
            "SELECT subject FROM audit WHERE outcome = 'forwarded' GROUP BY 1 HAVING count(*) = 1";
        let audited: HashSet<_> = self.texts(once).await.into_iter().collect();
        findings.misaudited = published
            .items
            .iter()
            .filter(|item| !awaited.contains(*item) && !audited.contains(*item))
            .count();
        Findings { dead_letters: self.count("dead_letters").await, ..findings }
    }

    async fn is_anything_queued(&self) -> bool {
        let mut queued = 0;
        for queue in ["flows", "commands", "hold.flows", "hold.commands"] {
            queued += self.amqp.depth(&self.name(queue)).await;
        }
        queued > 0
    }
}

/// What matters of a message that came out.
struct Seen {
    key: String,
    id: String,
    item: Option<String>,
    run: serde_json::Value,
}

impl From<Message> for Seen {
    fn from(message: Message) -> Self {
        Self {
            id: message.id(),
            item: name(&message),
            run: message.json()["run_id"].take(),
            key: message.key,
        }
    }
}

impl Findings {
    fn compare(&mut self, published: &Published, output: &[Seen]) {
        let (mut ids, mut completed) = (HashMap::new(), HashMap::new());
        for Seen { key, id, item, run } in output {
            let (earlier, repeats) = match item {
                Some(item) => (ids.insert(item, id), &mut self.repeated),
                None if key == "flow.completed" => {
                    (completed.insert(run, id), &mut self.repeated_events)
                }
                None => continue,
            };
            *repeats += usize::from(earlier.is_some());
            self.repeats_with_another_id +=
                usize::from(earlier.is_some_and(|earlier| earlier != id));
            self.never_published +=
                usize::from(item.as_ref().is_some_and(|item| !published.items.contains(item)));
            let is_new_record = earlier.is_none() && key == "flow.record";
            self.records_after_their_event +=
                usize::from(is_new_record && completed.contains_key(run));
        }
    }
}
