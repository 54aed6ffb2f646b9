//! Compares a published load with what came out, and with the audit trail.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::load::{Published, item_name};
use super::{Message, PATIENCE, Rig};

/// Every way in which the output differs from the promise. All zero means that it was kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Findings {
    /// Did not come out, and is in no queue or outbox.
    pub lost: usize,
    /// Did not come out, while messages still wait.
    pub stalled: usize,
    /// Messages and events that came again.
    pub repeated: usize,
    pub repeats_with_another_id: usize,
    pub never_published: usize,
    /// First came after something that was published later in its lane.
    pub out_of_order: usize,
    /// Has an `x-death` header.
    pub marked_dead: usize,
    pub missing_events: usize,
    pub records_after_their_event: usize,
    /// Events with wrong counts, and the differences in `command.skipped` and in audited duplicates.
    pub miscounted: usize,
    /// Not audited as forwarded exactly once.
    pub misaudited: usize,
    pub dead_letters: i64,
}

impl Rig {
    /// Asserts that nothing was lost, repeated or out of place. An old broker may repeat.
    pub async fn assert_exact(&self, published: &Published) {
        let may_repeat = self.amqp.is_older_than_4().await;
        let allow = |found: Findings| Findings {
            repeated: if may_repeat { found.repeated } else { 0 },
            ..Findings::default()
        };
        self.assert_findings(published, allow).await;
    }

    /// Asserts that everything came out, and each run's event after its records. Where the broker
    /// had trouble, messages may come twice, and the producer too may have sent some again.
    pub async fn assert_nothing_lost(&self, published: &Published) {
        let allow = |Findings { repeated, out_of_order, miscounted, .. }| Findings {
            repeated,
            out_of_order,
            miscounted,
            ..Findings::default()
        };
        self.assert_findings(published, allow).await;
    }

    /// `allow` is given what was found in each consumer's queue, and returns what is acceptable.
    pub async fn assert_findings(
        &self,
        published: &Published,
        allow: impl Fn(Findings) -> Findings,
    ) {
        let mut all = vec![("quorum", self.check(published, PATIENCE).await)];
        if self.amqp.exists(&self.name("classic")).await {
            all.push(("classic", self.check_classic_queue(published).await));
        }
        for (queue, findings) in all {
            println!(
                "{} messages in {} runs, {queue} queue: {findings:?}",
                published.messages, published.runs
            );
            assert_eq!(findings, allow(findings));
        }
    }

    /// The rig's workers must deliver everything without a silence this long. Then they are replaced
    /// by one new worker, which flushes out any repeat that is still on its way.
    pub async fn check(&self, published: &Published, silence: Duration) -> Findings {
        let mut output = Vec::new();
        let mut awaited: HashSet<_> = published.items.keys().cloned().collect();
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
        if !awaited.is_empty() {
            let Findings { lost, missing_events, .. } = Findings::of(published, &output);
            let (lost, stalled) =
                if self.is_anything_waiting().await { (0, lost) } else { (lost, 0) };
            let dead_letters = self.count("dead_letters").await;
            return Findings { lost, stalled, missing_events, dead_letters, ..Findings::default() };
        }
        self.add_worker().await;
        output.extend(self.output().await.into_iter().map(Seen::from));
        let mut findings = Findings::of(published, &output);

        let once = "SELECT subject FROM audit WHERE outcome = 'forwarded' AND reason <> 'replayed'
            GROUP BY 1 HAVING count(*) = 1";
        let audited: HashSet<_> = self.texts(once).await.into_iter().collect();
        findings.misaudited =
            published.items.keys().filter(|item| !audited.contains(*item)).count();
        let duplicates =
            "audit WHERE kind = 'record' AND outcome = 'duplicate' AND run_id ~ '^[0-9]+$'";
        findings.miscounted +=
            self.count(duplicates).await.abs_diff(published.repeated_records().into()) as usize;
        Findings { dead_letters: self.count("dead_letters").await, ..findings }
    }

    /// By the end of `check`, everything has reached this queue too.
    async fn check_classic_queue(&self, published: &Published) -> Findings {
        let queue = self.name("classic");
        let (depth, mut output) = (self.amqp.depth(&queue).await, Vec::new());
        let mut reader = self.amqp.read(&queue).await;
        for _ in 0..depth {
            let message = reader.next(PATIENCE).await.unwrap();
            output.extend((!message.is_marker()).then(|| Seen::from(message)));
        }
        Findings::of(published, &output)
    }

    async fn is_anything_waiting(&self) -> bool {
        let mut waiting = self.count("outbox").await + self.count("parked").await;
        for queue in ["flows", "commands"] {
            waiting += i64::from(self.amqp.depth(&self.name(queue)).await);
        }
        waiting > 0
    }
}

/// What matters of a message that came out.
struct Seen {
    key: String,
    id: String,
    item: Option<String>,
    run: Value,
    counts: Value,
    is_marked_dead: bool,
}

impl From<Message> for Seen {
    fn from(message: Message) -> Self {
        let mut body = message.json();
        Self {
            id: message.id(),
            item: item_name(&message),
            run: body["run_id"].take(),
            counts: body["records"].take(),
            is_marked_dead: message.header("x-death").is_some(),
            key: message.key,
        }
    }
}

impl Findings {
    fn of(published: &Published, output: &[Seen]) -> Self {
        let mut findings = Self::default();
        let (mut items, mut completed, mut skips) =
            (HashMap::new(), HashMap::new(), HashSet::new());
        let mut latest_place = HashMap::new();
        for Seen { key, id, item, run, counts, is_marked_dead } in output {
            findings.marked_dead += usize::from(*is_marked_dead);
            let earlier_id = match (item, key.as_str()) {
                (Some(item), _) => items.insert(item, id),
                (None, "flow.completed") => completed.insert(run, id),
                (None, "command.skipped") => skips.replace(id),
                _ => continue,
            };
            if let Some(earlier_id) = earlier_id {
                findings.repeated += 1;
                findings.repeats_with_another_id += usize::from(earlier_id != id);
                continue;
            }
            match item.as_ref().map(|item| published.items.get(item)) {
                Some(Some(place)) => {
                    let latest = latest_place.entry(key).or_insert(place);
                    findings.out_of_order += usize::from(place < *latest);
                    *latest = place.max(latest);
                }
                Some(None) => findings.never_published += 1,
                None => {}
            }
            findings.records_after_their_event +=
                usize::from(key == "flow.record" && completed.contains_key(run));
            findings.miscounted +=
                usize::from(key == "flow.completed" && *counts != published.counts_at_completion());
        }
        findings.lost = published.items.keys().filter(|item| !items.contains_key(item)).count();
        findings.missing_events = (published.runs as usize).saturating_sub(completed.len());
        findings.miscounted += skips.len().abs_diff(published.steps() as usize);
        findings
    }
}
