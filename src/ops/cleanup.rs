//! Cleanups on demand, and their dry runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::runs::no_run;
use super::{BadRequest, Cleanup, Error, Expired, Ops, Result, Window, persist};
use crate::cache::{self, Target};
use crate::housekeeping::cleanup::{Cleaner, add_swept};
use crate::housekeeping::expiry::expire;
use crate::ledger::cleanups::Trigger;
use crate::ledger::expiry::Expiring;
use crate::ledger::purge::{RunToPurge, SlotPager};
use crate::message::{Finished, RunKey, RunName, SlotKey};

impl Ops {
    /// Closes a run, or every run of a flow, at once, as `flow.finished` with `abort` does, and
    /// returns when its keys and rows are gone. A whole flow loses its memory too.
    ///
    /// A dry run returns the same figures and changes nothing.
    pub async fn cleanup(
        &self,
        flow_id: &str,
        run_id: Option<&str>,
        dry_run: bool,
    ) -> Result<Cleanup> {
        let is_sweeping = self.check_sweeps()?;
        if let Some(name) =
            run_id.map(|run_id| RunName::new(flow_id, run_id)).filter(|_| !is_sweeping)
        {
            // Closing a mistyped name would only block a run that takes it later.
            self.read().await?.runs().find(&name).await?.ok_or_else(|| no_run(&name))?;
        }
        let request =
            Finished { flow_id: flow_id.to_owned(), run_id: run_id.map(String::from), abort: true };
        if dry_run {
            return self.rehearse(&request).await;
        }
        let store = || async {
            let mut tx = self.write().await?;
            let id = tx.cleanups().request(&request, Trigger::Operator, false).await?;
            tx.commit().await.map(|()| id)
        };
        let lost = || Error::Failed("the request is not in the database".to_owned());
        let id = [persist(store).await?.ok_or_else(lost)?];
        let cleaner = Cleaner::only(&self.backend, &id);
        loop {
            if persist(|| cleaner.close()).await? | persist(|| cleaner.step()).await? {
                continue;
            }
            let cleanup =
                self.read().await?.cleanups().list(Some(&id), Window::ALL).await?.rows.pop();
            match cleanup.ok_or_else(lost)? {
                cleanup if cleanup.finished_at.is_some() => return Ok(cleanup),
                // A worker is taking the next step.
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// How many incomplete runs [`cleanup`](Self::cleanup) would close.
    pub async fn incomplete_runs(&self, flow_id: &str, run_id: Option<&str>) -> Result<usize> {
        Ok(self.runs_in_scope(flow_id, run_id).await?.iter().filter(|run| !run.is_complete).count())
    }

    /// Does the scheduled expiry now, or on a dry run counts what it would delete.
    pub async fn expire(&self, dry_run: bool) -> Result<Expired> {
        self.check_sweeps()?;
        if dry_run {
            return self.rehearse_expiry().await;
        }
        loop {
            match expire(&self.backend, None).await? {
                Some(expired) => return Ok(expired),
                // A worker is at it.
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    /// Whether cleanups from here sweep. They must if the workers' do, or keys would be left for good.
    fn check_sweeps(&self) -> Result<bool> {
        let is_sweeping = !self.config().cleanup.patterns.is_empty();
        if self.workers_sweep && !is_sweeping {
            let advice = "the workers sweep application keys: pass their cleanup.connections and cleanup.patterns too";
            return Err(BadRequest(advice.to_owned()));
        }
        Ok(is_sweeping)
    }

    async fn runs_in_scope(&self, flow_id: &str, run_id: Option<&str>) -> Result<Vec<RunToPurge>> {
        let root = run_id.map(|run_id| RunName::new(flow_id, run_id).key().0);
        Ok(self
            .read()
            .await?
            .purge()
            .runs_under(root.as_slice(), root.is_none().then_some(flow_id))
            .await?)
    }

    async fn rehearse(&self, request: &Finished) -> Result<Cleanup> {
        let Finished { flow_id, run_id, .. } = request;
        let own_flow = Target {
            cleanup: 0,
            flow_id: flow_id.clone(),
            run_ids: Vec::from_iter(run_id.clone()),
            is_over: !self.read().await?.purge().has_unclosed_runs(flow_id).await?,
        };
        let mut cleanup = self
            .count(self.runs_in_scope(flow_id, run_id.as_deref()).await?, Some(own_flow))
            .await?;
        if run_id.is_none() {
            cleanup.rows_deleted += self.read().await?.purge().count_memory(flow_id).await?;
        }
        Ok(Cleanup {
            trigger: Trigger::Operator,
            flow_id: Some(flow_id.clone()),
            run_id: run_id.clone(),
            ..cleanup
        })
    }

    async fn rehearse_expiry(&self) -> Result<Expired> {
        let mut tx = self.read().await?;
        let mut rows_deleted = BTreeMap::new();
        for table in Expiring::all(self.config()) {
            rows_deleted.insert(table.table, tx.expiry().count_rows(&table).await?);
        }
        let retention = self.config().audit.retention;
        let partitions = tx.audit().expired_partitions(retention).await?;
        rows_deleted.insert("audit", tx.audit().count_overdue(retention, &partitions).await?);
        rows_deleted.insert("expired_slots", tx.expiry().count_slots().await?);
        let idle = tx.expiry().idle_runs(self.config().flows.expire_after, i64::MAX).await?;
        let cleanup = self.count(tx.purge().runs_under(&idle, None).await?, None).await?;
        if cleanup.runs > 0 {
            rows_deleted.insert("slots", cleanup.rows_deleted);
        }
        Ok(Expired {
            runs: cleanup.runs,
            redis_keys_deleted: cleanup.keys_deleted,
            rows_deleted,
            audit_partitions_dropped: partitions.len() as i64,
            audit_partitions_in_use: 0,
            complete: true,
        })
    }

    /// Counts the rows and keys of runs, and what a sweep would find for them.
    async fn count(&self, runs: Vec<RunToPurge>, own_flow: Option<Target>) -> Result<Cleanup> {
        let started = Instant::now();
        let mut cleanup = Cleanup {
            requested_at: chrono::Utc::now(),
            runs: runs.len() as i64,
            ..Cleanup::default()
        };
        let mut targets: BTreeMap<_, _> =
            own_flow.into_iter().map(|target| (target.flow_id.clone(), target)).collect();
        self.count_slots(SlotPager::new(runs.iter().map(|run| RunKey(run.key))), &mut cleanup)
            .await?;
        for RunToPurge { flow_id, run_id, is_over, .. } in runs {
            let target = targets.entry(flow_id.clone()).or_insert(Target {
                cleanup: 0,
                flow_id,
                run_ids: Vec::new(),
                is_over,
            });
            target.is_over = is_over;
            target.run_ids.push(run_id);
        }
        let spared = self
            .read()
            .await?
            .purge()
            .namesakes(&Vec::from_iter(targets.keys().map(String::as_str)))
            .await?;
        let mut swept =
            cache::sweep(self.config(), &Vec::from_iter(targets.into_values()), &spared, true)
                .await;
        add_swept(&mut cleanup, swept.remove(&0).unwrap_or_default());
        cleanup.errors.dedup();
        Ok(Cleanup { duration_ms: started.elapsed().as_millis() as i64, ..cleanup })
    }

    async fn count_slots(&self, mut slots: SlotPager, cleanup: &mut Cleanup) -> Result<()> {
        while let Some(names) = slots.next(&mut self.read().await?, self.chunk_size()).await? {
            cleanup.rows_deleted += names.len() as i64;
            let keys = names.iter().map(|(run, slot)| SlotKey::of(*run, slot.as_bytes())).collect();
            match self.backend.cache.forget(&[keys], true).await {
                Ok(keys) => cleanup.keys_deleted += keys.iter().sum::<i64>(),
                Err(fault) => cleanup.errors.push(fault.to_string()),
            }
        }
        Ok(())
    }
}
