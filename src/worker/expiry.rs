//! Scheduled expiry of idle runs and old rows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::cleanup::Cleaner;
use super::{Gate, STEP_TIMEOUT, Task};
use crate::fault::{Result, Server};
use crate::ledger::expiry::Expiring;
use crate::rules::Span;
use crate::telemetry;

/// Idle runs closed at a time. Their rows are then deleted in chunks.
const RUNS_AT_ONCE: i64 = 500;

/// What one expiry did, or on a dry run would do.
#[derive(Debug, Default, Serialize)]
pub struct Expired {
    /// Idle runs cleaned, subflows included.
    pub runs: i64,
    pub redis_keys_deleted: i64,
    /// By table. `slots` are those of the idle runs.
    pub rows_deleted: BTreeMap<&'static str, i64>,
    /// False if `cleanup.max_time` ran out first. The next expiry goes on from there.
    pub complete: bool,
}

/// Offers to do the expiry, and does it when it is due and no other worker has it.
pub struct Schedule;

impl Task for Schedule {
    fn name(&self) -> &'static str {
        "expiry"
    }

    async fn session(&self, gate: &Gate, _: &CancellationToken) -> Result<()> {
        gate.health.clear(self.name());
        let interval = gate.config.cleanup.interval;
        loop {
            tokio::time::sleep((interval.0 / 2).min(Duration::from_secs(5))).await;
            expire(gate, Some(interval)).await?;
        }
    }
}

/// One pass. `None` if another has the lease, or the last pass was less than `due_after` ago.
pub async fn expire(gate: &Gate, due_after: Option<Span>) -> Result<Option<Expired>> {
    let pass = Pass { gate, holder: Uuid::new_v4(), started: Instant::now() };
    let begin = async {
        let mut tx = gate.ledger.write().await?;
        if !tx.hold_expiry(pass.holder, due_after).await? {
            return Ok(false);
        }
        tx.advance_horizon(gate.config.cleanup.verdict_retention).await?;
        tx.commit().await.map(|()| true)
    };
    if !Server::Postgres.within(STEP_TIMEOUT, begin).await? {
        return Ok(None);
    }
    let expired = pass.run().await?;
    Server::Postgres.within(STEP_TIMEOUT, pass.end(&expired)).await?;
    Ok(Some(expired))
}

struct Pass<'a> {
    gate: &'a Gate,
    holder: Uuid,
    started: Instant,
}

impl Pass<'_> {
    /// A chunk of each table in turn, so that one long table cannot use up the time of the others.
    async fn run(&self) -> Result<Expired> {
        let gate = self.gate;
        let chunk_size = i64::from(gate.config.cleanup.batch_size.get());
        let (mut tables, mut has_runs) = (Vec::from(Expiring::all(&gate.config)), true);
        let (mut expired, mut requests) = (Expired::default(), Vec::new());
        while has_runs || !tables.is_empty() {
            if self.started.elapsed() >= gate.config.cleanup.max_time.0 || !self.renew().await? {
                return Ok(expired);
            }
            for table in std::mem::take(&mut tables) {
                let rows = gate.giving_way(self.delete(&table, chunk_size)).await?;
                *expired.rows_deleted.entry(table.table).or_default() += rows;
                tables.extend((rows == chunk_size).then_some(table));
            }
            if has_runs && requests.is_empty() {
                requests = gate.giving_way(self.close_idle(chunk_size.min(RUNS_AT_ONCE))).await?;
                has_runs = !requests.is_empty();
            }
            if has_runs && !Cleaner::only(gate, &requests).step().await? {
                self.collect(&mut requests, &mut expired).await?;
            }
        }
        Ok(Expired { complete: true, ..expired })
    }

    /// Renews the lease. False if it ran out and another worker took it.
    async fn renew(&self) -> Result<bool> {
        let renew = async {
            let mut tx = self.gate.ledger.write().await?;
            let held = tx.hold_expiry(self.holder, None).await?;
            tx.commit().await.map(|()| held)
        };
        Server::Postgres.within(STEP_TIMEOUT, renew).await
    }

    async fn delete(&self, table: &Expiring, limit: i64) -> Result<i64> {
        let mut tx = self.gate.ledger.write().await?;
        let rows = tx.expire(table, limit).await?;
        tx.commit().await.map(|()| rows)
    }

    async fn close_idle(&self, limit: i64) -> Result<Vec<i64>> {
        let mut tx = self.gate.ledger.write().await?;
        let requests = tx.close_idle_runs(self.gate.config.flows.expire_after, limit).await?;
        tx.commit().await.map(|()| requests)
    }

    /// Adds up the requests that are finished, here or on another worker, and keeps the rest.
    async fn collect(&self, requests: &mut Vec<i64>, expired: &mut Expired) -> Result<()> {
        let read =
            async { self.gate.ledger.read().await?.list_cleanups(Some(requests), i64::MAX).await };
        let cleanups = Server::Postgres.within(STEP_TIMEOUT, read).await?;
        let (done, pending): (Vec<_>, Vec<_>) =
            cleanups.into_iter().partition(|c| c.finished_at.is_some());
        for cleanup in done {
            expired.runs += cleanup.runs;
            expired.redis_keys_deleted += cleanup.keys_deleted;
            *expired.rows_deleted.entry("slots").or_default() += cleanup.rows_deleted;
        }
        *requests = pending.iter().map(|cleanup| cleanup.id).collect();
        if !requests.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// The idle runs have cleanups of their own, so the pass's figures are those of the old rows.
    async fn end(&self, expired: &Expired) -> Result<()> {
        let mut tx = self.gate.ledger.write().await?;
        tx.end_expiry(self.holder).await?;
        let tables = expired.rows_deleted.iter().filter(|(table, _)| **table != "slots");
        // Pruning an idle worker's verdicts, or the figures of earlier passes, is not news.
        let is_news = tables
            .clone()
            .any(|(table, rows)| *rows > 0 && !["verdicts", "cleanups"].contains(table));
        let (rows, duration) =
            (tables.map(|(_, rows)| rows).sum(), self.started.elapsed().as_millis() as i64);
        let cleanup = if is_news { Some(tx.record_expiry(rows, duration).await?) } else { None };
        tx.commit().await?;
        cleanup.iter().for_each(telemetry::cleanup_finished);
        Ok(())
    }
}
