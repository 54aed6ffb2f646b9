//! Keeps small tables small while a long transaction keeps vacuum from doing so.
//!
//! PostgreSQL must then keep every version of every row. A lane's row changes with each batch, and
//! each use of it walks through all its versions, so batches would get slower and slower.

use std::time::{Duration, Instant};

use crate::backend::{Backend, bounded};
use crate::fault::Result;
use crate::telemetry;

/// A transaction counts as long after one to two of these.
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// Compacts the tables that need it, if a look is due and no other worker has taken it.
pub async fn compact_tables(backend: &Backend) -> Result<()> {
    let look = async {
        let mut tx = backend.ledger.write().await?;
        // First, since an abandoned compaction may hold a table that the look needs.
        if tx.compaction().end_abandoned().await? > 0 {
            telemetry::compaction_abandoned();
        }
        let tables = tx.compaction().bloated(LOOK_EVERY).await?;
        tx.commit().await.map(|()| tables)
    };
    for table in bounded(look).await? {
        let started = Instant::now();
        let compact = async {
            let mut tx = backend.ledger.write().await?;
            let rows = tx.compaction().compact(table).await?;
            tx.commit().await.map(|()| rows)
        };
        match bounded(compact).await {
            Ok(Some(rows)) => telemetry::table_compacted(table.name(), rows, started.elapsed()),
            Ok(None) => break,
            // The table is as it was, and the next look tries again.
            Err(fault) => telemetry::table_not_compacted(table.name(), &fault),
        }
    }
    Ok(())
}
