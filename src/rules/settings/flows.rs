//! The `[flows]` table.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Span;
use crate::message::{IdPart, Ignored, Pointer, Shape};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FlowSettings {
    pub id: Vec<IdPart>,
    pub ignore: Vec<Ignored>,
    pub version: Option<Pointer>,
    pub memory: Span,
    pub subflow_memory: bool,
    pub stall_after: Span,
    pub finish_grace: Span,
    pub expire_after: Span,
    pub per_flow: PerFlow,
}

/// One `[flows.per_flow.NAME]` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowOverrides {
    pub id: Option<Vec<IdPart>>,
    pub ignore: Option<Vec<Ignored>>,
    pub version: Option<Pointer>,
    pub memory: Option<Span>,
    pub subflow_memory: Option<bool>,
}

/// The `per_flow` tables. In a name, `*` stands for any text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, FlowOverrides>", into = "BTreeMap<String, FlowOverrides>")]
pub struct PerFlow {
    exact: BTreeMap<String, FlowOverrides>,
    /// The one with the most characters besides `*` comes first. Equals are in the order of their bytes.
    patterns: Vec<(String, FlowOverrides)>,
}

/// The settings as they apply to one flow.
#[derive(Clone, Copy, Debug)]
pub struct FlowRules<'a> {
    pub shape: Shape<'a>,
    pub memory: Span,
    pub subflow_memory: bool,
    /// How long the slots of an endless run last.
    pub slot_life: Span,
}

impl Default for FlowSettings {
    fn default() -> Self {
        Self {
            id: Vec::new(),
            ignore: Vec::new(),
            version: None,
            memory: Span::hours(7 * 24),
            subflow_memory: false,
            stall_after: Span::hours(1),
            finish_grace: Span::seconds(60),
            expire_after: Span::hours(7 * 24),
            per_flow: PerFlow::default(),
        }
    }
}

impl FlowSettings {
    /// Each key comes from the first table that sets it: the flow's own, then the patterns that match.
    pub fn of(&self, flow_id: &str) -> FlowRules<'_> {
        let PerFlow { exact, patterns } = &self.per_flow;
        let matching = patterns.iter().filter(|(pattern, _)| matches(pattern, flow_id));
        let tables: Vec<_> =
            exact.get(flow_id).into_iter().chain(matching.map(|(_, table)| table)).collect();
        let memory = tables.iter().find_map(|table| table.memory).unwrap_or(self.memory);
        FlowRules {
            shape: Shape {
                id: tables.iter().find_map(|table| table.id.as_ref()).unwrap_or(&self.id),
                ignore: tables
                    .iter()
                    .find_map(|table| table.ignore.as_ref())
                    .unwrap_or(&self.ignore),
                version: tables
                    .iter()
                    .find_map(|table| table.version.as_ref())
                    .or(self.version.as_ref()),
            },
            memory,
            subflow_memory: tables
                .iter()
                .find_map(|table| table.subflow_memory)
                .unwrap_or(self.subflow_memory),
            // Turning rule 2 off must not turn rule 1 off too.
            slot_life: if memory.0.is_zero() { self.expire_after } else { memory },
        }
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

impl From<BTreeMap<String, FlowOverrides>> for PerFlow {
    fn from(mut exact: BTreeMap<String, FlowOverrides>) -> Self {
        let mut patterns: Vec<_> = exact.extract_if(.., |name, _| name.contains('*')).collect();
        patterns.sort_by_key(|(pattern, _)| Reverse(pattern.chars().filter(|&c| c != '*').count()));
        Self { exact, patterns }
    }
}

impl From<PerFlow> for BTreeMap<String, FlowOverrides> {
    fn from(tables: PerFlow) -> Self {
        tables.exact.into_iter().chain(tables.patterns).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exact_name_wins_and_then_the_pattern_with_the_most_text() {
        let settings: FlowSettings = serde_json::from_value(json!({"memory": "9s", "per_flow": {
            "acme:orders": {"memory": "1s"},
            "acme:stock": {"subflow_memory": true},
            "*:orders": {"memory": "2s"},
            "acme:*": {"memory": "3s"},
            "*:eu:*": {"memory": "4s"},
            "ab*ba": {"memory": "5s"},
        }}))
        .unwrap();
        for (flow, seconds) in [
            ("acme:orders", 1),
            ("zeta:orders", 2),
            (":orders", 2),
            ("acme:eu:orders", 2),
            ("acme:stock", 3),
            ("acme:eu:stock", 3),
            ("zeta:eu:stock", 4),
            ("ab:eu:ba", 4),
            ("abba", 5),
            ("aba", 9),
            ("zeta:orders:old", 9),
        ] {
            assert_eq!(settings.of(flow).memory, Span::seconds(seconds), "{flow}");
        }
    }
}
