//! Carries cleanup requests through: close the runs, purge them and their flow's memory, sweep, announce.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::backend::{Backend, bounded};
use crate::cache::{self, Swept, Target};
use crate::fault::Result;
use crate::ledger::cleanups::{Cleanup, Purged};
use crate::ledger::purge::Chunk;
use crate::message::event::{Cleaned, Event};
use crate::outbox::Draft;
use crate::rules::cleanup::{Step, Times, step};
use crate::telemetry;

/// Well inside the 10 s that a transaction may sit idle.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// The steps of a cleanup. Each is safe to take on many workers at once, and to be killed in.
/// Each returns whether it did anything.
pub struct Cleaner<'a> {
    backend: &'a Backend,
    only: Option<&'a [i64]>,
}

impl<'a> Cleaner<'a> {
    pub fn all(backend: &'a Backend) -> Self {
        Self { backend, only: None }
    }

    pub fn only(backend: &'a Backend, requests: &'a [i64]) -> Self {
        Self { backend, only: Some(requests) }
    }

    /// Starts the requests whose turn has come, and closes the runs that are due.
    pub async fn close(&self) -> Result<bool> {
        let (backend, grace) = (self.backend, self.backend.config.flows.finish_grace);
        let mut tx = backend.ledger.write().await?;
        let times = Times { now: tx.now(), passed: tx.ticks().passed().await? };
        let mut requests = tx.cleanups().lock_unstarted(self.only).await?;
        requests.retain(|(_, request)| request.may_start(times));
        tx.cleanups().start(&Vec::from_iter(requests.iter().map(|(id, _)| *id))).await?;
        let candidates = tx.cleanups().closable_runs(self.only, times.passed, grace).await?;
        tx.commit().await?;
        if candidates.is_empty() {
            return Ok(false);
        }

        let mut tx = backend.ledger.write().await?;
        let keys: Vec<_> = candidates.iter().map(|candidate| candidate.run).collect();
        let mut runs = tx.runs().lock_existing(&keys).await?;
        // A run may be awaited by its own request and by its flow's.
        let mut steps = HashMap::new();
        for candidate in &candidates {
            if let Some(run) = runs.get(candidate.run).filter(|run| run.closed_at.is_none()) {
                steps.insert(
                    (candidate.run, candidate.request),
                    step(run, candidate.abort, times.passed, grace),
                );
            }
        }
        let (mut due, mut taken) = (Vec::new(), HashSet::new());
        for candidate in candidates {
            match steps.get(&(candidate.run, candidate.request)) {
                None | Some(Step::Wait(_)) => {}
                Some(_) if !taken.insert(candidate.run) => {}
                Some(step) => {
                    if *step == Step::CompleteAndClose && !runs.is_closed(candidate.run) {
                        runs.complete(candidate.run, false);
                    }
                    due.push(candidate);
                }
            }
        }
        tx.runs().save(&runs).await?;
        tx.cleanups().close_runs(&due).await?;
        Draft::of(runs.events).commit(backend, tx, None).await?;
        Ok(true)
    }

    /// One chunk of each slow step, so that no request waits for another to end.
    pub async fn step(&self) -> Result<bool> {
        let purged = self.backend.giving_way(self.purge()).await?;
        let forgot = self.backend.giving_way(self.purge_memory()).await?;
        Ok(self.finish().await? || purged || forgot)
    }

    fn chunk_size(&self) -> i64 {
        self.backend.config.cleanup.batch_size.get().into()
    }

    /// The rows name the Redis keys, so the keys go before the rows' deletion commits.
    async fn purge(&self) -> Result<bool> {
        let mut tx = self.backend.ledger.write().await?;
        let runs = tx.purge().runs_to_purge(self.only).await?;
        if runs.is_empty() {
            return Ok(false);
        }
        let chunks = tx.purge().delete_slots(&runs, self.chunk_size()).await?;
        let slots: Vec<_> = chunks.iter().map(Chunk::keys).collect();
        let (keys, error) = match self.backend.cache.forget(&slots, false).await {
            Ok(keys) => (keys, None),
            Err(fault) => {
                (Vec::new(), Some(format!("{fault}; the keys will expire by themselves")))
            }
        };
        tx.purge().count_purged(&runs, &chunks, &keys, error).await?;
        tx.commit().await.map(|()| true)
    }

    async fn purge_memory(&self) -> Result<bool> {
        let mut tx = self.backend.ledger.write().await?;
        let forgot = tx.purge().purge_memory(self.only, self.chunk_size()).await?;
        tx.commit().await.map(|()| forgot)
    }

    /// The requests stay locked through the sweep, so one worker sweeps and one event goes out.
    async fn finish(&self) -> Result<bool> {
        let backend = self.backend;
        let lock = async {
            let mut tx = backend.ledger.write().await?;
            let cleanups = tx.cleanups().lock_purged(self.only).await?;
            if cleanups.is_empty() {
                return tx.commit().await.map(|()| None);
            }
            let purged = tx
                .cleanups()
                .purged(&Vec::from_iter(cleanups.iter().map(|cleanup| cleanup.id)))
                .await?;
            let swept_flows = purged
                .iter()
                .map(|part| part.flow_id.as_str())
                .filter(|_| !backend.config.cleanup.patterns.is_empty());
            let spared = tx.purge().namesakes(&Vec::from_iter(swept_flows)).await?;
            Result::<_>::Ok(Some((tx, cleanups, purged, spared)))
        };
        let Some((mut tx, mut cleanups, purged, spared)) = bounded(lock).await? else {
            return Ok(false);
        };
        let started = Instant::now();
        let targets: Vec<_> = purged.iter().map(target).collect();
        let mut sweep = std::pin::pin!(cache::sweep(&backend.config, &targets, &spared, false));
        let mut swept = loop {
            match tokio::time::timeout(KEEP_ALIVE, &mut sweep).await {
                Ok(swept) => break swept,
                Err(_) => bounded(tx.keep_alive()).await?,
            }
        };
        let now = tx.now() + started.elapsed();
        let mut events = Vec::new();
        for cleanup in &mut cleanups {
            add_purged(cleanup, &purged, now);
            add_swept(cleanup, swept.remove(&cleanup.id).unwrap_or_default());
            events.push(event(cleanup, now));
        }
        let store = async {
            tx.cleanups().finish(&cleanups).await?;
            Draft::of(events).commit(backend, tx, None).await
        };
        bounded(store).await?;
        for cleanup in &cleanups {
            telemetry::cleanup_finished(cleanup);
        }
        Ok(true)
    }
}

fn target(purged: &Purged) -> Target {
    let Purged { cleanup, flow_id, run_ids, is_over, .. } = purged;
    Target {
        cleanup: *cleanup,
        flow_id: flow_id.clone(),
        run_ids: run_ids.clone(),
        is_over: *is_over,
    }
}

fn add_purged(cleanup: &mut Cleanup, purged: &[Purged], now: DateTime<Utc>) {
    cleanup.finished_at = Some(now);
    let first = purged.partition_point(|part| part.cleanup < cleanup.id);
    for part in purged[first..].iter().take_while(|part| part.cleanup == cleanup.id) {
        cleanup.runs += part.runs;
        cleanup.keys_deleted += part.keys_deleted;
        cleanup.rows_deleted += part.rows_deleted;
        cleanup.duration_ms = cleanup.duration_ms.max((now - part.since).num_milliseconds());
        cleanup.errors.extend(part.error.clone());
    }
    cleanup.errors.dedup();
}

pub fn add_swept(cleanup: &mut Cleanup, swept: Swept) {
    cleanup.keys_deleted += swept.keys;
    cleanup.patterns_scanned += swept.patterns_scanned;
    cleanup.patterns_empty += swept.patterns_empty;
    cleanup.errors.extend(swept.errors);
}

fn event(cleanup: &Cleanup, now: DateTime<Utc>) -> Event {
    Event::FlowCleaned(Cleaned {
        event_id: cleanup.event_id,
        flow_id: cleanup.flow_id.clone().unwrap_or_default(),
        run_id: cleanup.run_id.clone(),
        trigger: cleanup.trigger.as_str().to_owned(),
        cleaned_at: now,
        redis_keys_deleted: cleanup.keys_deleted,
        database_entries_deleted: cleanup.rows_deleted,
    })
}
