//! Checks that the workers judge by the same rules.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Level, Report};
use crate::ledger::lanes::LiveWorker;

/// Compares each worker with the one that has run longest. A rolling update differs for a while, so this only warns.
pub fn check(workers: &[LiveWorker], report: &mut Report) {
    let Some((oldest, others)) = workers.split_first() else { return };
    for other in others {
        for (key, old, new) in differences("", &oldest.rules, &other.rules) {
            let detail = format!("{key} is {old} on {}, but {new} on {}", oldest.host, other.host);
            let fix = "give every worker the same settings: a message is judged by those of its lane's owner";
            report.add("settings", Level::Warn, detail, fix);
        }
    }
}

/// Each dotted key below `path` whose values differ.
fn differences<'a>(
    path: &str,
    old: &'a Value,
    new: &'a Value,
) -> Vec<(String, &'a Value, &'a Value)> {
    match (old.as_object(), new.as_object()) {
        _ if old == new => Vec::new(),
        (Some(old_table), Some(new_table)) => {
            let keys: BTreeSet<_> = old_table.keys().chain(new_table.keys()).collect();
            let below = |key: &String| differences(&format!("{path}.{key}"), &old[key], &new[key]);
            keys.into_iter().flat_map(below).collect()
        }
        _ => vec![(path.trim_start_matches('.').to_owned(), old, new)],
    }
}
