//! Scheduled expiry of idle runs and old rows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use uuid::Uuid;

use super::cleanup::Cleaner;
use crate::backend::{Backend, bounded};
use crate::fault::Result;
use crate::ledger::Window;
use crate::ledger::expiry::Expiring;
use crate::rules::Span;
use crate::telemetry;

/// Idle runs closed at a time. Their rows are then deleted in chunks.
const RUNS_AT_ONCE: usize = 500;
/// Looking for idle runs reads every open one, so one look takes up to this many.
const RUNS_FOUND_AT_ONCE: i64 = 100_000;

/// What one expiry did, or on a dry run would do.
#[derive(Debug, Default, Serialize)]
pub struct Expired {
    /// Idle runs cleaned, subflows included.
    pub runs: i64,
    pub redis_keys_deleted: i64,
    /// By table. `slots` are those of the idle runs, and `expired_slots` those of endless ones.
    pub rows_deleted: BTreeMap<&'static str, i64>,
    /// Most audit rows go with their partition, and are not counted in `rows_deleted`.
    pub audit_partitions_dropped: i64,
    /// Expired ones that a long transaction kept from being dropped. The next expiry tries again.
    pub audit_partitions_in_use: i64,
    /// False if `cleanup.max_time` ran out first. The next expiry goes on from there.
    pub complete: bool,
}

/// One pass. `None` if another has the lease, or the last pass was less than `due_after` ago.
pub async fn expire(backend: &Backend, due_after: Option<Span>) -> Result<Option<Expired>> {
    let pass = Pass { backend, holder: Uuid::new_v4(), started: Instant::now() };
    let begin = async {
        let mut tx = backend.ledger.write().await?;
        if !tx.expiry().hold(pass.holder, due_after).await? {
            return Ok(false);
        }
        tx.commit().await.map(|()| true)
    };
    if !bounded(begin).await? {
        return Ok(None);
    }
    let expired = pass.run().await?;
    bounded(pass.end(&expired)).await?;
    Ok(Some(expired))
}

/// Rows that are deleted a chunk at a time.
enum OldRows {
    Of(Expiring),
    /// Those that the drop of a partition has not taken along in time.
    OverdueAudit,
    /// Those of endless runs.
    Slots,
}

impl OldRows {
    /// Their name in `rows_deleted`.
    fn name(&self) -> &'static str {
        match self {
            Self::Of(expiring) => expiring.table,
            Self::OverdueAudit => "audit",
            Self::Slots => "expired_slots",
        }
    }
}

struct Pass<'a> {
    backend: &'a Backend,
    holder: Uuid,
    started: Instant,
}

impl Pass<'_> {
    /// A chunk of each table in turn, so that one long table cannot use up the time of the others.
    async fn run(&self) -> Result<Expired> {
        let backend = self.backend;
        let chunk_size = i64::from(backend.config.cleanup.batch_size.get());
        let mut left = Vec::from_iter(Expiring::all(&backend.config).map(OldRows::Of));
        left.extend([OldRows::OverdueAudit, OldRows::Slots]);
        let (mut expired, mut requests) = (Expired::default(), Vec::new());
        let (mut has_runs, mut idle) = (true, Vec::new());
        self.turn_audit_over(&mut expired).await?;
        while has_runs || !left.is_empty() {
            if self.started.elapsed() >= backend.config.cleanup.max_time.0 || !self.renew().await? {
                return Ok(expired);
            }
            for old in std::mem::take(&mut left) {
                let (rows, has_more) = backend.giving_way(self.delete(&old, chunk_size)).await?;
                *expired.rows_deleted.entry(old.name()).or_default() += rows;
                if has_more {
                    left.push(old);
                }
            }
            if has_runs && requests.is_empty() {
                let most = RUNS_AT_ONCE.min(chunk_size as usize);
                requests = backend.giving_way(self.close_idle(&mut idle, most)).await?;
                has_runs = !(requests.is_empty() && idle.is_empty());
            }
            if !requests.is_empty() && !Cleaner::only(backend, &requests).step().await? {
                self.collect(&mut requests, &mut expired).await?;
            }
        }
        Ok(Expired { complete: true, ..expired })
    }

    /// Renews the lease. False if it ran out and another worker took it.
    async fn renew(&self) -> Result<bool> {
        let renew = async {
            let mut tx = self.backend.ledger.write().await?;
            let held = tx.expiry().hold(self.holder, None).await?;
            tx.commit().await.map(|()| held)
        };
        bounded(renew).await
    }

    /// Returns how many rows went, and whether there may be more.
    async fn delete(&self, old: &OldRows, limit: i64) -> Result<(i64, bool)> {
        let mut tx = self.backend.ledger.write().await?;
        let counted = |rows| (rows, rows >= limit);
        let done = match old {
            OldRows::Of(expiring) => counted(tx.expiry().delete_rows(expiring, limit).await?),
            OldRows::OverdueAudit => {
                let retention = self.backend.config.audit.retention;
                counted(tx.audit().delete_overdue(retention, limit).await?)
            }
            OldRows::Slots => tx.expiry().delete_slots(limit).await?,
        };
        tx.commit().await.map(|()| done)
    }

    /// Opens a partition if one is due, and drops those that have expired.
    async fn turn_audit_over(&self, expired: &mut Expired) -> Result<()> {
        let (ledger, retention) = (&self.backend.ledger, self.backend.config.audit.retention);
        let open = async {
            let mut tx = ledger.write().await?;
            tx.audit().open_partition(retention).await?;
            let due = tx.audit().expired_partitions(retention).await?;
            tx.commit().await.map(|()| due)
        };
        let due = bounded(open).await?;
        for &number in &due {
            let drop_it = async {
                let mut tx = ledger.write().await?;
                let is_dropped = tx.audit().drop_partition(number).await?;
                tx.commit().await.map(|()| is_dropped)
            };
            let is_dropped = self.backend.giving_way(drop_it).await?;
            telemetry::audit_partition_expired(number, is_dropped);
            if !is_dropped {
                break;
            }
            expired.audit_partitions_dropped += 1;
        }
        expired.audit_partitions_in_use = due.len() as i64 - expired.audit_partitions_dropped;
        Ok(())
    }

    /// Takes runs from `idle`, which it fills if it is empty, and closes them. Returns their requests.
    async fn close_idle(&self, idle: &mut Vec<Uuid>, most: usize) -> Result<Vec<i64>> {
        let mut tx = self.backend.ledger.write().await?;
        let idle_for = self.backend.config.flows.expire_after;
        if idle.is_empty() {
            *idle = tx.expiry().idle_runs(idle_for, RUNS_FOUND_AT_ONCE).await?;
        }
        let runs = idle.split_off(idle.len().saturating_sub(most));
        let requests = tx.expiry().close_idle_runs(&runs, idle_for).await?;
        tx.commit().await.map(|()| requests)
    }

    /// Adds up the requests that are finished, here or on another worker, and keeps the rest.
    async fn collect(&self, requests: &mut Vec<i64>, expired: &mut Expired) -> Result<()> {
        let read = async {
            self.backend.ledger.read().await?.cleanups().list(Some(requests), Window::ALL).await
        };
        let cleanups = bounded(read).await?.rows;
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
        let mut tx = self.backend.ledger.write().await?;
        tx.expiry().end(self.holder).await?;
        let tables = expired.rows_deleted.iter().filter(|(table, _)| **table != "slots");
        // Pruning the figures of earlier passes is not news.
        let is_news = tables.clone().any(|(table, rows)| *rows > 0 && *table != "cleanups");
        let (rows, duration) =
            (tables.map(|(_, rows)| rows).sum(), self.started.elapsed().as_millis() as i64);
        let cleanup =
            if is_news { Some(tx.cleanups().record_expiry(rows, duration).await?) } else { None };
        tx.commit().await?;
        if let Some(cleanup) = &cleanup {
            telemetry::cleanup_finished(cleanup);
        }
        Ok(())
    }
}
