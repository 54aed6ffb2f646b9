//! `outbox`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::Exit;
use super::output::{Output, Row, confirm, optional, printable, time};
use crate::ops::{LaneOutbox, Ops, ParkedKey, Settlement, counted};
use crate::rules::Span;

/// A table shows this many keys and takeovers of a lane. `--json` has them all.
const ROWS_SHOWN: usize = 20;

#[derive(Args)]
pub struct Outbox {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Send again what was settled by receipt; consumers that have it get it twice, with the same id
    Resend {
        /// Only what was settled within this time, such as 10m
        #[arg(long, value_name = "AGE")]
        since: Option<Span>,
        #[command(flatten)]
        change: Change,
    },
    /// Make dead letters of the messages that are parked under a routing key
    Drop {
        key: String,
        #[command(flatten)]
        change: Change,
    },
}

#[derive(Args)]
struct Change {
    /// Only this lane
    #[arg(long)]
    lane: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Outbox {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        match &self.action {
            None => show(&ops.outbox().await?, out),
            Some(Action::Resend { since, change }) => {
                let resend =
                    async |dry_run| ops.resend(change.lane.as_deref(), *since, dry_run).await;
                change.make(out, ["Resend", "Would resend", "Resending"], resend).await
            }
            Some(Action::Drop { key, change }) => {
                let drop =
                    async |dry_run| ops.drop_parked(change.lane.as_deref(), key, dry_run).await;
                let verbs =
                    ["Make dead letters of", "Would make dead letters of", "Made dead letters of"];
                change.make(out, verbs, drop).await
            }
        }
    }
}

impl Change {
    /// `change` takes whether it is a dry run, and returns a count of messages.
    async fn make(
        &self,
        out: Output,
        [question, would, done]: [&str; 3],
        change: impl AsyncFn(bool) -> crate::ops::Result<i64>,
    ) -> Result<Exit> {
        let messages = |count: i64| counted(count.unsigned_abs(), "message");
        let (mut verb, mut count) = (would, change(true).await?);
        if !self.dry_run {
            confirm(format_args!("{question} {}?", messages(count)), self.yes || count == 0)?;
            (verb, count) = (done, change(false).await?);
        }
        out.result(&json!({ "messages": count }), format_args!("{verb} {}.", messages(count)))
    }
}

fn show(lanes: &[LaneOutbox], out: Output) -> Result<Exit> {
    if out.json {
        return out.json_lines(lanes).map(|()| Exit::Done);
    }
    out.table(lanes)?;
    for LaneOutbox { lane, blocked, receipts_distrusted, refused, settled_by_receipt, .. } in lanes
    {
        if let Some(why) = blocked {
            out.line(printable(&format!("Lane {lane} is blocked: {why}.")))?;
        }
        if let Some(why) = receipts_distrusted {
            out.line(format_args!("A kill can repeat messages in lane {lane} for now: {why}."))?;
        }
        section(out, &format!("Parked in {lane}"), refused)?;
        section(out, &format!("Settled by receipt in {lane}"), settled_by_receipt)?;
    }
    Ok(Exit::Done)
}

fn section<R: Row>(out: Output, title: &str, rows: &[R]) -> Result<()> {
    out.section(title, &rows[..rows.len().min(ROWS_SHOWN)])?;
    if rows.len() > ROWS_SHOWN {
        out.line(format_args!("… and {} more, which --json lists.", rows.len() - ROWS_SHOWN))?;
    }
    Ok(())
}

impl Row for LaneOutbox {
    const COLUMNS: &[&str] = &["lane", "owner", "waiting", "parked", "oldest"];

    fn cells(&self) -> Vec<String> {
        let oldest = (self.waiting > 0).then(|| format!("{:.1} s", self.oldest_seconds));
        vec![
            self.lane.to_string(),
            optional(&self.owner),
            self.waiting.to_string(),
            self.parked.to_string(),
            optional(&oldest),
        ]
    }
}

impl Row for ParkedKey {
    const COLUMNS: &[&str] = &["routing key", "messages", "since (UTC)", "why"];

    fn cells(&self) -> Vec<String> {
        let why = if self.waits_for_run { "behind their runs' messages" } else { "refused" };
        vec![self.key.clone(), self.messages.to_string(), time(self.since), why.to_owned()]
    }
}

impl Row for Settlement {
    const COLUMNS: &[&str] = &["at (UTC)", "messages"];

    fn cells(&self) -> Vec<String> {
        vec![time(self.at), self.messages.to_string()]
    }
}
