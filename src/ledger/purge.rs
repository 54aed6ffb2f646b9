//! Deletes the filter rows of closed runs and forgotten flows, a chunk at a time.

use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::cleanups::purged_requests;
use super::{Tx, column};
use crate::fault::Result;
use crate::message::{RunKey, RunName, SlotKey};

/// Rows that were just deleted from one run.
#[derive(Debug, FromRow)]
pub struct Chunk {
    pub run: Uuid,
    slots: Vec<Vec<u8>>,
}

impl Chunk {
    /// The names of their keys in Redis.
    pub fn keys(&self) -> Vec<SlotKey> {
        self.slots.iter().map(|slot| SlotKey::of(RunKey(self.run), slot)).collect()
    }
}

/// A run that a cleanup would purge.
#[derive(Debug, FromRow)]
pub struct Doomed {
    pub key: Uuid,
    pub flow_id: String,
    pub run_id: String,
    pub is_complete: bool,
    /// Its flow would be left with no run that is still open.
    pub is_over: bool,
}

impl Tx {
    /// Closed runs that still have rows, smallest first so that none waits behind a huge one.
    /// Closes a share of their subflows too. Empty if another worker is purging.
    pub async fn runs_to_purge(&mut self, only: Option<&[i64]>) -> Result<Vec<Uuid>> {
        let select = "SELECT key FROM (
                SELECT key, keys FROM runs WHERE closed_at IS NOT NULL AND purged_at IS NULL
                    AND ($1::bigint[] IS NULL OR cleanup = ANY($1) OR key IN (SELECT key FROM awaited WHERE request = ANY($1)))
                    AND (SELECT pg_try_advisory_xact_lock(hashtextextended(current_schema() || ' purge', 0)))
                ORDER BY closed_at LIMIT 5000
            ) AS oldest ORDER BY keys LIMIT 500";
        let keys: Vec<Uuid> = query_scalar(select).bind(only).fetch_all(self.sql()).await?;
        if !keys.is_empty() {
            let close = "UPDATE runs SET closed_at = now(), cleanup = (SELECT cleanup FROM runs p WHERE p.key = runs.parent)
                WHERE key IN (SELECT key FROM runs WHERE closed_at IS NULL AND key = ANY(ARRAY(
                    SELECT key FROM runs WHERE parent = ANY($1) AND closed_at IS NULL LIMIT 5000
                )) ORDER BY key FOR UPDATE)";
            query(close).bind(&keys).execute(self.sql()).await?;
        }
        Ok(keys)
    }

    /// Deletes up to `limit` rows, from the first runs first.
    pub async fn delete_slots(&mut self, runs: &[Uuid], limit: i64) -> Result<Vec<Chunk>> {
        let delete = "WITH gone AS (
                DELETE FROM slots WHERE ctid = ANY(ARRAY(
                    SELECT rows.ctid FROM unnest($1::uuid[]) AS key,
                        LATERAL (SELECT ctid FROM slots WHERE run = key ORDER BY slot LIMIT $2) AS rows LIMIT $2
                )) RETURNING run, slot
            ) SELECT run, array_agg(slot) AS slots FROM gone GROUP BY run";
        Ok(query_as(delete).bind(runs).bind(limit).fetch_all(self.sql()).await?)
    }

    /// Adds a chunk's figures to its runs, and marks those that are now empty as purged.
    pub async fn count_purged(
        &mut self,
        runs: &[Uuid],
        chunks: &[Chunk],
        keys_deleted: &[i64],
        error: Option<String>,
    ) -> Result<()> {
        let update = "UPDATE runs SET keys = keys - coalesce(rows, 0), rows_deleted = rows_deleted + coalesce(rows, 0),
                keys_deleted = keys_deleted + coalesce(redis_keys, 0),
                purge_error = CASE WHEN rows > 0 THEN coalesce($5, purge_error) ELSE purge_error END,
                purged_at = CASE WHEN NOT EXISTS (SELECT FROM slots WHERE run = runs.key)
                    AND NOT EXISTS (SELECT FROM runs child WHERE parent = runs.key AND closed_at IS NULL) THEN now() END
            FROM unnest($1::uuid[]) AS chosen (key)
                LEFT JOIN unnest($2::uuid[], $3::bigint[], $4::bigint[]) AS chunk (key, rows, redis_keys) USING (key)
            WHERE runs.key = chosen.key AND purged_at IS NULL";
        query(update)
            .bind(runs)
            .bind(column(chunks, |chunk| chunk.run))
            .bind(column(chunks, |chunk| chunk.slots.len() as i64))
            .bind(keys_deleted)
            .bind(error)
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// Deletes the next chunk of memory for requests that clean a whole flow. False if there is none.
    pub async fn forget_memory(&mut self, only: Option<&[i64]>, limit: i64) -> Result<bool> {
        let select = concat!(
            "SELECT id, flow_id, forget_after",
            purged_requests!(),
            "AND forget_after IS NOT NULL LIMIT 200 FOR UPDATE SKIP LOCKED"
        );
        let mut requests: Vec<(i64, String, Vec<u8>)> =
            query_as(select).bind(only).fetch_all(self.sql()).await?;
        requests.sort_by_cached_key(|(_, flow_id, _)| RunName::flow_key(flow_id));
        let delete = "WITH gone AS (
                DELETE FROM memory WHERE flow = $2 AND id = ANY(ARRAY(
                    SELECT id FROM memory WHERE flow = $2 AND id > $3 ORDER BY id LIMIT $4 FOR UPDATE
                )) RETURNING id
            ) UPDATE cleanups SET rows_deleted = rows_deleted + (SELECT count(*) FROM gone),
                forget_after = (SELECT id FROM gone ORDER BY id OFFSET $4 - 1)
            WHERE id = $1 RETURNING (SELECT count(*) FROM gone)";
        let mut left = limit;
        for (request, flow_id, after) in &requests {
            let delete = query_scalar(delete)
                .bind(request)
                .bind(RunName::flow_key(flow_id).0)
                .bind(after)
                .bind(left);
            left -= delete.fetch_one(self.sql()).await.map(|deleted: i64| deleted)?;
            if left == 0 {
                break;
            }
        }
        Ok(!requests.is_empty())
    }

    /// For a dry run: the unpurged runs among `roots`, or all of `flow_id`'s, with their subflows.
    pub async fn doomed_runs(
        &mut self,
        roots: &[Uuid],
        flow_id: Option<&str>,
    ) -> Result<Vec<Doomed>> {
        let select = "WITH RECURSIVE doomed (key) AS (
                SELECT key FROM runs WHERE key = ANY($1) OR flow_id = $2
                UNION SELECT runs.key FROM runs JOIN doomed ON parent = doomed.key
            ), surviving AS (
                SELECT DISTINCT flow_id FROM runs WHERE closed_at IS NULL AND NOT EXISTS (SELECT FROM doomed WHERE key = runs.key)
            ) SELECT key, flow_id, run_id, completed_at IS NOT NULL AS is_complete, flow_id NOT IN (TABLE surviving) AS is_over
            FROM doomed JOIN runs USING (key) WHERE purged_at IS NULL";
        Ok(query_as(select).bind(roots).bind(flow_id).fetch_all(self.sql()).await?)
    }

    /// For a dry run: a run's slots after a slot, in order.
    pub async fn peek_slots(
        &mut self,
        run: Uuid,
        after: &[u8],
        limit: i64,
    ) -> Result<Vec<Vec<u8>>> {
        let select = "SELECT slot FROM slots WHERE run = $1 AND slot > $2 ORDER BY slot LIMIT $3";
        Ok(query_scalar(select).bind(run).bind(after).bind(limit).fetch_all(self.sql()).await?)
    }

    /// Open flows whose id is one of these and then punctuation, as `sync:eu` is to `sync`.
    pub async fn namesakes(&mut self, flow_ids: &[&String]) -> Result<Vec<String>> {
        let select = "SELECT DISTINCT flow_id FROM unnest($1::text[]) AS id, LATERAL (
                SELECT flow_id FROM runs WHERE closed_at IS NULL AND flow_id > id AND flow_id < id || chr(127)
            ) AS longer WHERE substr(flow_id, length(id) + 1, 1) !~ '[[:alnum:]]'";
        Ok(query_scalar(select).bind(flow_ids).fetch_all(self.sql()).await?)
    }

    pub async fn has_unclosed_runs(&mut self, flow_id: &str) -> Result<bool> {
        let exists = query_scalar(
            "SELECT EXISTS (SELECT FROM runs WHERE flow_id = $1 AND closed_at IS NULL)",
        );
        Ok(exists.bind(flow_id).fetch_one(self.sql()).await?)
    }

    pub async fn count_memory(&mut self, flow_id: &str) -> Result<i64> {
        let count = query_scalar("SELECT count(*) FROM memory WHERE flow = $1")
            .bind(RunName::flow_key(flow_id).0);
        Ok(count.fetch_one(self.sql()).await?)
    }
}
