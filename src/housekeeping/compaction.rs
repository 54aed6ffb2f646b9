//! Keeps small tables small while a long transaction keeps vacuum from doing so.
//!
//! PostgreSQL must then keep every version of every row. A lane's row changes with each batch, and
//! each use of it walks through all its versions, so batches would get slower and slower.

use std::time::{Duration, Instant};

use crate::backend::{Backend, bounded};
use crate::telemetry;

/// A transaction counts as long after one to two of these.
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// Compacts the tables that need it, if a look is due and no other worker has taken it.
///
/// Messages flow without it, so a failure is only logged. The next look tries again.
pub async fn compact_tables(backend: &Backend) {
    // First, since an abandoned compaction may hold a table that the look needs.
    end_abandoned_compactions(backend).await;
    if !backend.config.cleanup.compact {
        return;
    }
    let look = async {
        let mut tx = backend.ledger.write().await?;
        let tables = tx.compaction().bloated(LOOK_EVERY).await?;
        tx.commit().await.map(|()| tables)
    };
    let tables = match bounded(look).await {
        Ok(tables) => tables,
        Err(fault) => return telemetry::compaction_failed(None, &fault),
    };
    for table in &tables {
        let started = Instant::now();
        let compact = async {
            let mut tx = backend.ledger.write().await?;
            let rows = tx.compaction().compact(table).await?;
            tx.commit().await.map(|()| rows)
        };
        match bounded(compact).await {
            Ok(Some(rows)) => telemetry::table_compacted(table.name(), rows, started.elapsed()),
            Ok(None) => break,
            Err(fault) => telemetry::compaction_failed(Some(table.name()), &fault),
        }
    }
}

/// Frees any table that a frozen worker has locked to compact it.
pub async fn end_abandoned_compactions(backend: &Backend) {
    let end = async {
        let mut tx = backend.ledger.write().await?;
        let ended = tx.compaction().end_abandoned().await?;
        tx.commit().await.map(|()| ended)
    };
    // The other tasks report it if PostgreSQL is away.
    if let Ok(1..) = bounded(end).await {
        telemetry::compaction_abandoned();
    }
}
