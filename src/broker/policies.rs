//! What a quorum queue's arguments and the broker's policies come to, resolved as the broker does.
//!
//! A queue's own page in the HTTP API gives its policy only with statistics, seconds late or never.

use serde::Deserialize;
use serde_json::{Map, Value};

/// The broker passes over a policy that has a key which quorum queues lack.
const NOT_FOR_QUORUM_QUEUES: [&str; 11] = [
    "max-priority",
    "queue-mode",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    "queue-master-locator",
    "max-age",
    "stream-max-segment-size-bytes",
    "initial-cluster-size",
];

#[derive(Clone, Debug, Deserialize)]
pub struct Policy {
    pub name: String,
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: String,
    pub priority: i64,
    pub definition: Map<String, Value>,
}

/// One of flowgate's queues, with the policy and the operator policy that it obeys.
#[derive(Debug)]
pub struct InputQueue {
    pub name: String,
    arguments: Map<String, Value>,
    pub policy: Option<Policy>,
    operator_policy: Option<Policy>,
}

/// A policy that takes messages out of a queue.
#[derive(Debug, PartialEq, Eq)]
pub struct Limit {
    pub sentence: String,
    /// They end neither as flowgate's dead letters nor as refusals to their producer.
    pub loses_messages: bool,
}

impl Policy {
    fn applies_to(&self, queue: &str) -> bool {
        // A pattern that cannot be read here is taken to match: that errs toward a warning.
        let matches =
            fancy_regex::Regex::new(&self.pattern).and_then(|pattern| pattern.is_match(queue));
        matches!(self.apply_to.as_str(), "all" | "queues" | "quorum_queues")
            && !NOT_FOR_QUORUM_QUEUES.iter().any(|key| self.definition.contains_key(*key))
            && matches.unwrap_or(true)
    }
}

impl InputQueue {
    /// A queue obeys only the highest of each kind of policy.
    pub(super) fn new(
        name: String,
        arguments: Map<String, Value>,
        policies: &[Policy],
        operator_policies: &[Policy],
    ) -> Self {
        let highest = |policies: &[Policy]| {
            let matching = policies.iter().filter(|policy| policy.applies_to(&name));
            matching.max_by_key(|policy| policy.priority).cloned()
        };
        let (policy, operator_policy) = (highest(policies), highest(operator_policies));
        Self { name, arguments, policy, operator_policy }
    }

    fn argument(&self, key: &str) -> Option<&Value> {
        self.arguments.get(&format!("x-{key}"))
    }

    fn policies(&self) -> impl Iterator<Item = (&'static str, &Policy)> {
        let both = [("operator policy", &self.operator_policy), ("policy", &self.policy)];
        both.into_iter().filter_map(|(kind, policy)| Some((kind, policy.as_ref()?)))
    }

    fn policy_value(&self, key: &str) -> Option<&Value> {
        self.policies().find_map(|(_, policy)| policy.definition.get(key))
    }

    /// For `overflow`, a policy beats the argument.
    pub fn refuses_when_full(&self) -> bool {
        let overflow = self.policy_value("overflow").or(self.argument("overflow"));
        overflow.is_some_and(|overflow| overflow == "reject-publish")
    }

    /// For the exchange, the argument beats a policy.
    pub fn dead_letters_to(&self, exchange: &str) -> bool {
        let key = "dead-letter-exchange";
        self.argument(key).or(self.policy_value(key)).is_some_and(|found| found == exchange)
    }

    /// `dead` is the exchange that leads to flowgate's dead letters.
    pub fn limits(&self, dead: &str) -> Vec<Limit> {
        // A queue cannot dead-letter to itself.
        let keeps_dropped = self.dead_letters_to(dead) && self.name != dead;
        let mut limits = Vec::new();
        for (kind, policy) in self.policies() {
            for (key, value) in &policy.definition {
                let is_length = matches!(key.as_str(), "max-length" | "max-length-bytes");
                let (effect, loses_messages) = match key.as_str() {
                    "expires" => ("the queue is deleted if no worker runs for that long", true),
                    "delivery-limit" if value.as_i64() < Some(0) => continue,
                    _ if is_length && self.refuses_when_full() => {
                        ("producers are refused when it is full", false)
                    }
                    "message-ttl" | "delivery-limit" | "max-length" | "max-length-bytes" => {
                        if keeps_dropped {
                            ("what it drops becomes a dead letter", false)
                        } else {
                            ("what it drops never reaches flowgate", true)
                        }
                    }
                    _ => continue,
                };
                let sentence =
                    format!("{kind} {:?} sets {key} on {}: {effect}", policy.name, self.name);
                limits.push(Limit { sentence, loses_messages });
            }
        }
        limits
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(priority: i64, definition: Value) -> Policy {
        let policy = json!({"name": "p", "pattern": ".*", "apply-to": "all", "priority": priority, "definition": definition});
        serde_json::from_value(policy).unwrap()
    }

    #[test]
    fn a_limit_loses_messages_unless_they_are_refused_or_dead_lettered_to_us() {
        let ours = json!({"x-overflow": "reject-publish", "x-dead-letter-exchange": "ns.dead"});
        for (arguments, definitions, loses) in [
            (json!({}), vec![json!({"message-ttl": 1})], vec![true]),
            (
                ours.clone(),
                vec![json!({"message-ttl": 1, "dead-letter-exchange": "x"})],
                vec![false],
            ),
            (json!({}), vec![json!({"max-length": 1, "overflow": "reject-publish"})], vec![false]),
            (
                json!({"x-overflow": "reject-publish"}),
                vec![json!({"max-length": 1, "overflow": "drop-head"})],
                vec![true],
            ),
            (ours, vec![json!({"expires": 1})], vec![true]),
            (json!({}), vec![json!({"message-ttl": 1}), json!({"delivery-limit": -1})], vec![]),
            (json!({}), vec![json!({"message-ttl": 1}), json!({"ha-mode": "all"})], vec![true]),
        ] {
            let policies = Vec::from_iter((0..).zip(definitions).map(|(n, keys)| policy(n, keys)));
            let arguments = arguments.as_object().unwrap().clone();
            let queue = InputQueue::new("ns.flows".to_owned(), arguments, &policies, &[]);
            let found =
                Vec::from_iter(queue.limits("ns.dead").iter().map(|limit| limit.loses_messages));
            assert_eq!(found, loses, "{queue:?}");
        }
    }
}
