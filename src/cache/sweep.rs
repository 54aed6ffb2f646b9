//! Deletes the keys that an application kept for flows that are over.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::connection::Connection;
use super::scan::{KEYS_TIMEOUT, Scan};
use super::sweep_plan::Plan;
use super::{PATIENT_TIMEOUT, totals, unlink};
use crate::config::{Config, SweepConnection};
use crate::fault::{Result, Server};
use crate::heavy::off_thread;

const EXACT_KEYS_AT_ONCE: usize = 2000;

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
pub async fn sweep(
    config: &Config,
    targets: &[Target],
    spared: &[String],
    dry_run: bool,
) -> HashMap<i64, Swept> {
    let mut figures: HashMap<_, _> =
        targets.iter().map(|target| (target.cleanup, Swept::default())).collect();
    for settings in &config.cleanup.connections {
        let mut sweep = Sweep { searches: Vec::new(), dry_run, counted: HashSet::new() };
        if let Err(fault) = sweep.run(config, settings, targets, spared).await {
            for swept in figures.values_mut() {
                swept.errors.push(format!("connection {}: {fault}", settings.name));
            }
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

/// What one pattern has found for one flow or run.
struct Search {
    cleanup: i64,
    keys: i64,
}

struct Sweep {
    /// In the order of the plan's globs.
    searches: Vec<Search>,
    dry_run: bool,
    /// On a dry run a key stays, so `SCAN` or a second pattern may come upon it again.
    counted: HashSet<Vec<u8>>,
}

impl Sweep {
    async fn run(
        &mut self,
        config: &Config,
        settings: &SweepConnection,
        targets: &[Target],
        spared: &[String],
    ) -> Result<()> {
        let (prefix, patterns) = (settings.prefix.clone(), config.cleanup.patterns.clone());
        let (targets, spared) = (targets.to_vec(), spared.to_vec());
        let plan = off_thread(move || Plan::new(&prefix, &patterns, &targets, &spared)).await;
        let plan = Arc::new(plan.map_err(|error| Server::Redis.away(error))?);
        self.searches = plan.cleanups().map(|cleanup| Search { cleanup, keys: 0 }).collect();
        if self.searches.is_empty() {
            return Ok(());
        }
        let open = Connection::open(&settings.url, settings.database, config.ca_pem.as_deref());
        let mut connection = Server::Redis.within(PATIENT_TIMEOUT, open).await?;
        for keys in plan.exact_keys.chunks(EXACT_KEYS_AT_ONCE) {
            self.delete(&mut connection, &plan, keys.to_vec()).await?;
        }
        if let Some(start) = &plan.start_of_other_keys {
            let mut scan = Scan::new(&mut connection, start).await?;
            while let Some(keys) = scan.next(&mut connection).await? {
                self.delete(&mut connection, &plan, keys).await?;
            }
        }
        Ok(())
    }

    /// Deletes those of the keys that the plan takes, in one round trip, and credits each to its search.
    async fn delete(
        &mut self,
        connection: &mut Connection,
        plan: &Arc<Plan>,
        keys: Vec<Vec<u8>>,
    ) -> Result<()> {
        let plan = plan.clone();
        let taken = move || {
            keys.into_iter().filter_map(|key| Some((plan.search_for(&key)?, key))).collect()
        };
        let mut keys: Vec<(usize, Vec<u8>)> = off_thread(taken).await;
        keys.retain(|(_, key)| !self.dry_run || self.counted.insert(key.clone()));
        keys.sort_unstable();
        let (searches, groups): (Vec<usize>, Vec<Vec<_>>) = keys
            .chunk_by(|a, b| a.0 == b.0)
            .map(|group| (group[0].0, group.iter().map(|(_, key)| key).collect()))
            .unzip();
        let replies = Server::Redis
            .within(KEYS_TIMEOUT, connection.pipeline(unlink(&groups, self.dry_run)))
            .await?;
        for (search, count) in searches.into_iter().zip(totals(&groups, replies)) {
            self.searches[search].keys += count;
        }
        Ok(())
    }
}
