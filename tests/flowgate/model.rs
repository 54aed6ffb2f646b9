//! Seeded random traffic through a real worker, against a model that takes one message at a time.

use std::collections::{BTreeMap, HashMap, HashSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::rig::*;

#[derive(Default)]
struct Run {
    parent: Option<String>,
    expected: BTreeMap<String, u64>,
    contents: HashMap<String, HashSet<String>>,
    /// Such as `records`, `records.forwarded` and `subflows`.
    counts: HashMap<String, u64>,
    is_complete: bool,
}

#[derive(Default)]
struct Model {
    runs: HashMap<String, Run>,
    memory: HashMap<String, String>,
    /// Id, what the window compares, and how far it has got.
    commands: Vec<(Value, String, usize)>,
    /// A line for each message that should come out, as `summary` words it.
    forwarded: Vec<String>,
    events: Vec<String>,
    command_lane: Vec<String>,
    letters: i64,
}

impl Model {
    fn take(&mut self, message: &Message) {
        let body = message.json();
        match message.key.as_str() {
            "command.request" => self.request(&body),
            "command.status" => {
                let stage = ["pending", "sent", "running"]
                    .iter()
                    .position(|stage| body["status"] == *stage)
                    .unwrap_or(3);
                let command =
                    self.commands.iter_mut().find(|command| command.0 == body["command_id"]);
                command.into_iter().for_each(|command| command.2 = command.2.max(stage));
            }
            key => self.flow(key, &body),
        }
    }

    fn request(&mut self, body: &Value) {
        let signature = json!([body["agent_id"], body["command_type"], body["params"]]).to_string();
        let is_known = self.commands.iter().any(|command| command.0 == body["command_id"]);
        let is_open = self.commands.iter().any(|command| command.1 == signature && command.2 < 2);
        let is_skipped = is_known || is_open && body["force"] != true;
        self.commands.extend((!is_skipped).then(|| (body["command_id"].clone(), signature, 0)));
        self.command_lane.push(format!(
            "command.{} {}",
            if is_skipped { "skipped" } else { "request" },
            body["command_id"]
        ));
    }

    fn ancestry(&self, run: &str) -> Vec<String> {
        std::iter::successors(Some(run.to_owned()), |run| self.runs.get(run)?.parent.clone())
            .collect()
    }

    fn flow(&mut self, key: &str, body: &Value) {
        let name = body["run_id"].as_str().unwrap();
        if let Some(parent) = body["parent_run"]["run_id"].as_str() {
            match self.runs.get(name).and_then(|run| run.parent.as_deref()) {
                Some(known) if known == parent => {}
                None if !self.ancestry(parent).iter().any(|above| above == name) => {
                    let run = self.runs.entry(name.to_owned()).or_default();
                    run.parent = Some(parent.to_owned());
                    let is_complete = run.is_complete;
                    self.runs.entry(parent.to_owned()).or_default().add("subflows", is_complete);
                }
                _ => return self.letters += 1,
            }
        }
        let run = self.runs.entry(name.to_owned()).or_default();
        for (kind, total) in body["expected"].as_object().into_iter().flatten() {
            let known = run.expected.entry(kind.clone()).or_default();
            *known = total.as_u64().unwrap().max(*known);
        }
        if key != "flow.expect" {
            let kind = format!("{}s", &key["flow.".len()..]);
            let id = ["record_id", "page", "job_id"]
                .iter()
                .find_map(|field| body.get(field))
                .map(|id| format!("{kind} {id}"));
            let content = format!("{id:?} {}", body["v"]);
            let slot = body
                .get("seq")
                .map(|seq| format!("{kind} #{seq}"))
                .or(id.clone())
                .unwrap_or(content.clone());
            run.add(&kind, !run.contents.contains_key(&slot));
            let contents = run.contents.entry(slot).or_default();
            let is_new = contents.insert(content.clone());
            if id.is_some() && body.get("seq").is_none() {
                contents.retain(|earlier| *earlier == content);
            }
            let memory_id = id.filter(|_| is_new && run.parent.is_none());
            let is_unchanged = memory_id
                .is_some_and(|id| self.memory.insert(id, content.clone()) == Some(content));
            let passes = is_new && !is_unchanged && kind != "jobs";
            run.add(&format!("{kind}.{}", if passes { "forwarded" } else { "duplicates" }), true);
            self.forwarded.extend(passes.then(|| format!("{key} {body}")));
        }
        let mut child_completed = false;
        for name in self.ancestry(name) {
            let run = self.runs.get_mut(&name).unwrap();
            run.add("subflows", child_completed);
            child_completed = !run.is_complete
                && !run.expected.is_empty()
                && run.expected.iter().all(|(kind, total)| run.count(kind) >= *total);
            run.is_complete |= child_completed;
            let counts =
                ["records", "records.forwarded", "records.duplicates", "pages", "subflows"]
                    .map(|kind| run.count(kind));
            let level = if run.parent.is_some() { "subflow" } else { "flow" };
            self.events.extend(
                child_completed
                    .then(|| format!("{level}.completed {} {}", json!(name), json!(counts))),
            );
        }
    }
}

impl Run {
    fn add(&mut self, kind: &str, if_so: bool) {
        *self.counts.entry(kind.to_owned()).or_default() += u64::from(if_so);
    }

    fn count(&self, kind: &str) -> u64 {
        self.counts.get(kind).copied().unwrap_or(0)
    }
}

fn summary(message: &Message) -> String {
    let (key, body) = (&message.key, message.json());
    let records = &body["records"];
    match key.as_str() {
        "flow.record" | "flow.page" => format!("{key} {body}"),
        "command.request" | "command.skipped" => format!("{key} {}", body["command_id"]),
        _ => format!(
            "{key} {} {}",
            body["run_id"],
            json!([
                records["seen"],
                records["forwarded"],
                records["duplicates"],
                body["pages"]["seen"],
                body["subflows"]
            ])
        ),
    }
}

/// Few enough names that they collide often. The runs in use drift, so new ones keep starting.
fn random_message(rng: &mut Rng, n: u32) -> Message {
    let mut nearby_run = || (n / 150 * 4 + rng.u32(..4)).to_string();
    let (run, parent, id) = (nearby_run(), nearby_run(), rng.u32(..6).to_string());
    let command_id = (n / 30 + rng.u32(..8)).to_string();
    let total = json!({rng.choice(["records", "records", "pages", "jobs", "subflows"]).unwrap(): rng.u32(..4)});
    let message = match rng.u32(..20) {
        0..=5 => record(&run, &id, json!({"v": rng.u32(..2)})),
        6..=8 => record(&run, &id, json!({"v": rng.u32(..2), "seq": rng.u32(..5)})),
        9 => Message::new("flow.record", json!({"flow_id": "f", "run_id": run, "v": rng.u32(..3)})),
        10..=11 => page(&run, rng.u32(..4)).and(json!({"v": rng.u32(..2)})),
        12 => job(&run, &id, rng.choice(["ok", "failed"]).unwrap()),
        13 => expect(&run, total.clone()),
        14..=16 => return command(&id, "restart").and(
            json!({"command_id": command_id, "params": rng.u32(..2), "force": rng.u32(..8) == 0}),
        ),
        _ => return status(&command_id, rng.choice(["sent", "running", "failed"]).unwrap()),
    };
    match rng.u32(..40) {
        0 => message.under(&parent),
        1 => message.and(json!({"expected": total})),
        _ => message,
    }
}

#[tokio::test]
async fn a_worker_agrees_with_the_model() {
    for seed in 1..=4 {
        let (gate, mut rng, mut model) =
            (Rig::start().await, Rng::with_seed(seed), Model::default());
        let messages = Vec::from_iter((0..4000).map(|n| random_message(&mut rng, n)));
        messages.iter().for_each(|message| model.take(message));
        // The sizes of the sends shape the worker's batches.
        for chunk in messages.chunks([5, 60, 700, 4000][seed as usize - 1]) {
            gate.send_all(chunk.to_vec()).await;
        }
        let out = Vec::from_iter(gate.output().await.iter().map(summary));
        let lanes = [
            (&model.forwarded, ["flow.record", "flow.page"]),
            (&model.events, ["flow.completed", "subflow."]),
            (&model.command_lane, ["command."; 2]),
        ];
        for (wanted, keys) in lanes {
            let found = Vec::from_iter(
                out.iter().filter(|line| keys.iter().any(|key| line.starts_with(key))),
            );
            wanted
                .iter()
                .zip(&found)
                .for_each(|(wanted, found)| assert_eq!(*found, wanted, "seed {seed}"));
            assert!(
                found.len() == wanted.len() && found.len() > 20,
                "seed {seed}: {} of {} {keys:?}",
                found.len(),
                wanted.len()
            );
        }
        assert_eq!(gate.count("dead_letters").await, model.letters, "seed {seed}");
        assert_eq!(gate.count("audit").await, 4002, "seed {seed}");
    }
}
