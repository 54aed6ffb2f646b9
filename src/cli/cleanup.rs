//! `cleanup`.

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::Exit;
use super::output::{Output, confirm, note, spinner};
use crate::ops::{Ops, counted};

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["flow", "expired"])))]
pub struct Cleanup {
    /// Close all of this flow's runs and forget its memory
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    flow: Option<String>,
    /// Only this run, keeping the flow's memory
    #[arg(long, conflicts_with = "expired", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// Do the scheduled expiry of idle runs and old rows now
    #[arg(long)]
    expired: bool,
    /// Report what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Cleanup {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        let Some(flow_id) = &self.flow else { return self.expire(ops, out).await };
        let run_id = self.run.as_deref();
        if !self.yes && !self.dry_run {
            let incomplete = ops.incomplete_runs(flow_id, run_id).await?;
            let scope = run_id.map_or_else(
                || format!("all runs and memory of {flow_id}"),
                |run_id| format!("{flow_id}/{run_id}"),
            );
            let question = format!(
                "Clean up {scope}, closing {}?",
                counted(incomplete as u64, "incomplete run")
            );
            confirm(question, incomplete == 0 && run_id.is_some())?;
        }
        let spinner = spinner("cleaning");
        let done = ops.cleanup(flow_id, run_id, self.dry_run).await?;
        drop(spinner);
        out.result(&done, self.sentence(done.keys_deleted, done.rows_deleted, done.runs))?;
        for error in &done.errors {
            note(error);
        }
        Ok(if done.errors.is_empty() { Exit::Done } else { Exit::Partly })
    }

    async fn expire(&self, ops: &Ops, out: Output) -> Result<Exit> {
        let spinner = spinner("expiring");
        let done = ops.expire(self.dry_run).await?;
        drop(spinner);
        out.result(
            &done,
            self.sentence(done.redis_keys_deleted, done.rows_deleted.values().sum(), done.runs),
        )?;
        let tables: Vec<_> = done.rows_deleted.iter().filter(|(_, rows)| **rows > 0).collect();
        if !out.json && !tables.is_empty() {
            out.fields(tables.into_iter().map(|(table, rows)| (*table, rows.to_string())))?;
        }
        if !out.json && done.audit_partitions_dropped > 0 {
            let partitions = counted(done.audit_partitions_dropped.unsigned_abs(), "partition");
            out.fields([("audit", format!("{partitions}, whose rows are not counted"))])?;
        }
        if done.audit_partitions_in_use > 0 {
            note(
                "A long transaction is using the audit trail, so its expired partitions stay for now.",
            );
        }
        if !done.complete {
            note("cleanup.max_time ran out first. The next expiry goes on from here.");
        }
        Ok(if done.complete { Exit::Done } else { Exit::Partly })
    }

    fn sentence(&self, keys: i64, rows: i64, runs: i64) -> String {
        let [keys, rows, runs] = [(keys, "Redis key"), (rows, "database row"), (runs, "run")]
            .map(|(n, noun)| counted(n.unsigned_abs(), noun));
        format!(
            "{} {keys} and {rows}, from {runs}.",
            if self.dry_run { "Would delete" } else { "Deleted" }
        )
    }
}
