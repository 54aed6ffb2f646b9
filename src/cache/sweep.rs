//! Deletes the keys that an application kept for flows that are over.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::connection::Connection;
use super::glob::Glob;
use super::scan::{KEYS_TIMEOUT, Scan};
use super::{PATIENT_TIMEOUT, totals, unlink};
use crate::config::{Config, Piece, SweepConnection};
use crate::fault::{Result, Server};

/// A flow whose keys are to go, for one cleanup.
#[derive(Clone, Debug)]
pub struct Target {
    pub cleanup: i64,
    pub flow_id: String,
    /// The runs that were closed.
    pub run_ids: Vec<String>,
    /// None of the flow's runs is still open, so keys without a run id may go too.
    pub is_over: bool,
}

/// What a sweep did for one cleanup.
#[derive(Clone, Debug, Default)]
pub struct Swept {
    pub keys: i64,
    pub patterns_scanned: i64,
    pub patterns_empty: i64,
    pub errors: Vec<String>,
}

/// Sweeps each configured connection once for all targets. One that fails does not stop the rest.
/// A key that could also belong to one of the `spared` flows stays, unless it is swept for that flow.
pub async fn sweep<'a>(
    config: &Config,
    targets: &[Target],
    spared: &'a [String],
    dry_run: bool,
) -> HashMap<i64, Swept> {
    let mut figures: HashMap<_, _> =
        targets.iter().map(|target| (target.cleanup, Swept::default())).collect();
    for settings in &config.cleanup.connections {
        let keys_of = |flow_id: &'a String| {
            let patterns = config.cleanup.patterns.iter();
            patterns.map(move |pattern| {
                (flow_id.as_str(), Glob::new(&settings.prefix, pattern, flow_id, None))
            })
        };
        let spared = spared.iter().flat_map(keys_of).collect();
        let mut sweep = Sweep {
            searches: searches(config, settings, targets),
            spared,
            dry_run,
            counted: HashSet::new(),
        };
        if sweep.searches.is_empty() {
            continue;
        }
        if let Err(fault) = sweep.run(config, settings).await {
            figures.values_mut().for_each(|swept| {
                swept.errors.push(format!("connection {}: {fault}", settings.name))
            });
        }
        for search in sweep.searches {
            let swept = figures.entry(search.cleanup).or_default();
            swept.keys += search.keys;
            swept.patterns_scanned += 1;
            swept.patterns_empty += i64::from(search.keys == 0);
        }
    }
    figures
}

struct Search<'a> {
    glob: Glob,
    flow_id: &'a str,
    cleanup: i64,
    keys: i64,
}

fn searches<'a>(
    config: &Config,
    settings: &SweepConnection,
    targets: &'a [Target],
) -> Vec<Search<'a>> {
    let mut globs = HashMap::new();
    for (target, pattern) in
        targets.iter().flat_map(|t| config.cleanup.patterns.iter().map(move |p| (t, p)))
    {
        let run_ids = match pattern.pieces().contains(&Piece::Run) {
            true if !target.run_ids.is_empty() => {
                target.run_ids.iter().map(|id| Some(id.as_str())).collect()
            }
            _ if target.is_over => vec![None],
            _ => Vec::new(),
        };
        for run_id in run_ids {
            globs.insert(Glob::new(&settings.prefix, pattern, &target.flow_id, run_id), target);
        }
    }
    globs
        .into_iter()
        .map(|(glob, target)| Search {
            glob,
            flow_id: &target.flow_id,
            cleanup: target.cleanup,
            keys: 0,
        })
        .collect()
}

struct Sweep<'a> {
    searches: Vec<Search<'a>>,
    /// Open flows, each with what its keys could be.
    spared: Vec<(&'a str, Glob)>,
    dry_run: bool,
    /// On a dry run a key stays, so `SCAN` or a second pattern may come upon it again.
    counted: HashSet<Vec<u8>>,
}

impl Sweep<'_> {
    /// Whether the search at this position may delete a key.
    fn takes(&self, at: usize, key: &[u8]) -> bool {
        let Search { glob, flow_id, .. } = &self.searches[at];
        let could_own = |(other, keys): &(&str, Glob)| {
            other != flow_id && other.starts_with(flow_id) && keys.matches(key)
        };
        glob.matches(key) && !self.spared.iter().any(could_own)
    }

    async fn run(&mut self, config: &Config, settings: &SweepConnection) -> Result<()> {
        let open = Connection::open(&settings.url, settings.database, config.ca_pem.as_deref());
        let mut connection = Server::Redis.within(PATIENT_TIMEOUT, open).await?;
        let heads =
            self.searches.iter().enumerate().map(|(at, search)| (at, search.glob.head().to_vec()));
        let (mut exact, wild): (Vec<_>, Vec<_>) =
            heads.partition(|(at, _)| self.searches[*at].glob.is_exact());
        exact.retain(|(at, key)| self.takes(*at, key));
        self.delete(&mut connection, exact).await?;
        if wild.is_empty() {
            return Ok(());
        }
        let index = Index::new(wild);
        let mut scan = Scan::new(&mut connection, &index.shared_head).await?;
        while let Some(keys) = scan.next(&mut connection).await? {
            let found = keys.into_iter().filter_map(|key| {
                let at = index.candidates(&key).find(|&at| self.takes(at, &key))?;
                Some((at, key))
            });
            self.delete(&mut connection, found.collect()).await?;
        }
        Ok(())
    }

    /// Deletes keys in one round trip, and credits each to the search at its position.
    async fn delete(
        &mut self,
        connection: &mut Connection,
        mut keys: Vec<(usize, Vec<u8>)>,
    ) -> Result<()> {
        keys.retain(|(_, key)| !self.dry_run || self.counted.insert(key.clone()));
        keys.sort_unstable();
        let (owners, groups): (Vec<usize>, Vec<Vec<_>>) = keys
            .chunk_by(|a, b| a.0 == b.0)
            .map(|group| (group[0].0, group.iter().map(|(_, key)| key).collect()))
            .unzip();
        let replies = Server::Redis
            .within(KEYS_TIMEOUT, connection.pipeline(unlink(&groups, self.dry_run)))
            .await?;
        for (owner, count) in owners.into_iter().zip(totals(&groups, replies)) {
            self.searches[owner].keys += count;
        }
        Ok(())
    }
}

/// Finds the searches that could match a key without trying each: a cleanup may have thousands.
struct Index {
    by_head: HashMap<Vec<u8>, Vec<usize>>,
    lengths: BTreeSet<usize>,
    /// Has the server leave out keys that start like none of them.
    shared_head: Vec<u8>,
}

impl Index {
    fn new(heads: Vec<(usize, Vec<u8>)>) -> Self {
        let shared = heads
            .iter()
            .map(|(_, head)| head.as_slice())
            .reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
        let shared_head = shared.unwrap_or_default().to_vec();
        let mut by_head: HashMap<_, Vec<_>> = HashMap::new();
        heads.into_iter().for_each(|(at, head)| by_head.entry(head).or_default().push(at));
        Self { lengths: by_head.keys().map(Vec::len).collect(), by_head, shared_head }
    }

    fn candidates(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        let candidates =
            self.lengths.range(..=key.len()).filter_map(|&length| self.by_head.get(&key[..length]));
        candidates.flatten().copied()
    }
}
