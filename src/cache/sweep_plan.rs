//! Which keys a sweep takes.

use std::collections::BTreeMap;

use aho_corasick::BuildError;

use super::Target;
use super::glob::{Glob, GlobSet};
use crate::config::{KeyPattern, Piece};

pub struct Plan {
    /// The keys that patterns without a wildcard name.
    pub exact_keys: Vec<Vec<u8>>,
    /// What the keys of all other patterns start with, if there are any such patterns.
    pub start_of_other_keys: Option<Vec<u8>>,
    swept: GlobSet,
    /// The cleanup and the flow of each of those globs.
    swept_for: Vec<(i64, String)>,
    /// What the keys of open flows could be.
    spared: GlobSet,
    spared_for: Vec<String>,
}

impl Plan {
    pub fn new(
        prefix: &str,
        patterns: &[KeyPattern],
        targets: &[Target],
        spared: &[String],
    ) -> Result<Self, BuildError> {
        let mut swept = BTreeMap::new();
        for target in targets {
            for pattern in patterns {
                for run_id in run_ids(target, pattern) {
                    let glob = Glob::new(prefix, pattern, &target.flow_id, run_id);
                    swept.insert(glob, (target.cleanup, target.flow_id.clone()));
                }
            }
        }
        let (mut spared_globs, mut spared_for) = (Vec::new(), Vec::new());
        for flow_id in spared {
            for pattern in patterns {
                spared_globs.push(Glob::new(prefix, pattern, flow_id, None));
                spared_for.push(flow_id.clone());
            }
        }
        let (exact, other): (Vec<_>, Vec<_>) = swept.keys().partition(|glob| glob.is_exact());
        Ok(Self {
            exact_keys: exact.into_iter().map(|glob| glob.head().to_vec()).collect(),
            start_of_other_keys: other
                .into_iter()
                .map(Glob::head)
                .reduce(common_start)
                .map(Vec::from),
            swept_for: swept.values().cloned().collect(),
            swept: GlobSet::new(swept.into_keys().collect())?,
            spared: GlobSet::new(spared_globs)?,
            spared_for,
        })
    }

    /// The cleanup of each search, in order.
    pub fn cleanups(&self) -> impl Iterator<Item = i64> {
        self.swept_for.iter().map(|(cleanup, _)| *cleanup)
    }

    /// The index of the search that may delete this key.
    pub fn search_for(&self, key: &[u8]) -> Option<usize> {
        self.swept.matching(key).find(|&index| {
            let flow_id = &self.swept_for[index].1;
            let mut owners = self.spared.matching(key).map(|index| &self.spared_for[index]);
            !owners.any(|other| other != flow_id && other.starts_with(flow_id))
        })
    }
}

/// What goes in place of `{run_id}`. `None` stands for any run.
fn run_ids<'a>(target: &'a Target, pattern: &KeyPattern) -> Vec<Option<&'a str>> {
    if pattern.pieces().contains(&Piece::Run) && !target.run_ids.is_empty() {
        target.run_ids.iter().map(|id| Some(id.as_str())).collect()
    } else if target.is_over {
        vec![None]
    } else {
        Vec::new()
    }
}

fn common_start<'a>(a: &'a [u8], b: &'a [u8]) -> &'a [u8] {
    &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
}
