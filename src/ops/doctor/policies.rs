//! Checks that the broker cannot drop input without a trace.

use serde_json::Value;

use super::{Level, Report};
use crate::broker::{InputQueue, Names};
use crate::message::Queue;

pub fn check(queues: &[InputQueue], names: &Names, vhost: &str, report: &mut Report) {
    let (dead, findings_before) = (names.of_queue(&Queue::Dead), report.0.len());
    for queue in queues {
        for limit in queue.limits(&dead) {
            let level = if limit.loses_messages { Level::Fail } else { Level::Warn };
            report.add(
                "policies",
                level,
                limit.sentence,
                "leave flowgate's queues out of that policy",
            );
        }
        // Nothing can be dead-lettered from the last stop.
        if queue.name != dead && !(queue.refuses_when_full() && queue.dead_letters_to(&dead)) {
            let detail = format!(
                "{} does not both refuse when full and dead-letter to {dead}, so input can vanish from it",
                queue.name
            );
            report.add("policies", Level::Warn, detail, &mending_command(queue, &dead, vhost));
        }
    }
    if report.0.len() == findings_before {
        report.add("policies", Level::Ok, "none takes messages out of the input queues", "");
    }
}

/// A queue obeys one policy only, so the new one outranks the present one and keeps its keys.
fn mending_command(queue: &InputQueue, dead: &str, vhost: &str) -> String {
    let present = queue.policy.as_ref();
    let mut definition = present.map(|policy| policy.definition.clone()).unwrap_or_default();
    for (key, value) in [
        ("overflow", "reject-publish"),
        ("dead-letter-exchange", dead),
        ("dead-letter-strategy", "at-least-once"),
    ] {
        definition.insert(key.to_owned(), value.into());
    }
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    format!(
        "rabbitmqctl set_policy -p {} --apply-to queues --priority {} {} '^{}$' {}",
        quoted(vhost),
        present.map_or(0, |policy| policy.priority) + 1,
        queue.name,
        queue.name.replace('.', r"\."),
        quoted(&Value::Object(definition).to_string()),
    )
}
