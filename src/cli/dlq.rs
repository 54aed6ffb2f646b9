//! `dlq`.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::output::{Output, Row, confirm, note, optional, printable, progress, time};
use super::{Exit, Limit};
use crate::ops::{
    Edit, Fate, Letter, LetterFilter, LetterGroup, LetterRow, Ops, Selection, counted,
};

/// A table lists the fate of each of this many letters. Beyond that it groups them.
const FATES_LISTED: usize = 20;

#[derive(Subcommand)]
pub enum Dlq {
    /// List dead letters under a summary by reason and cause; with --json, all of them
    List {
        #[command(flatten)]
        which: Which,
        /// Only the summary
        #[arg(long)]
        summary: bool,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show letters whole
    Show(Which),
    /// Write letters whole, as JSON Lines
    Export(Which),
    /// Send letters on, and say what became of each
    Replay {
        #[command(flatten)]
        change: Change,
        /// Replace one letter's body with this file; - for standard input
        #[arg(long, value_name = "FILE")]
        body: Option<PathBuf>,
        /// Replace one letter's routing key
        #[arg(long, value_name = "KEY")]
        routing_key: Option<String>,
    },
    /// Delete letters for good, leaving an audit row for each
    Discard(Change),
}

#[derive(Args)]
pub struct Which {
    #[command(flatten)]
    filter: LetterFilter,
    /// Every letter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    which: Which,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Dlq {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        match self {
            Self::List { which, summary, limit } => {
                list(ops, out, &which.filter, summary, limit).await
            }
            Self::Show(which) => {
                let selection = ops.select(&which.filter, which.all).await?;
                ops.export(&selection, |letter| show(out, &letter)).await.map(|()| Exit::Done)
            }
            Self::Export(which) => {
                let selection = ops.select(&which.filter, true).await?;
                ops.export(&selection, |letter| out.json_lines(&[letter]))
                    .await
                    .map(|()| Exit::Done)
            }
            Self::Replay { change, body, routing_key } => {
                let edit = Edit { body: body.map(read_body).transpose()?, routing_key };
                let selection = change.select(ops, "Replay").await?;
                let bar = progress("replaying", Some(selection.count() as u64));
                let fates = ops
                    .replay(&selection, &edit, change.dry_run, move |done| bar.inc(done as u64))
                    .await?;
                change.report(out, &fates)
            }
            Self::Discard(change) => {
                let selection = change.select(ops, "Discard").await?;
                let bar = progress("discarding", Some(selection.count() as u64));
                let fates = ops
                    .discard(&selection, change.dry_run, move |done| bar.inc(done as u64))
                    .await?;
                change.report(out, &fates)
            }
        }
    }
}

async fn list(
    ops: &Ops,
    out: Output,
    filter: &LetterFilter,
    summary: bool,
    mut limit: Limit,
) -> Result<Exit> {
    const NONE: &str = "No dead letters.";
    if summary {
        return out.list(&ops.letter_groups(filter).await?, NONE, Limit { limit: Some(0) });
    }
    // A script that counts lines must not be handed a silent page.
    limit.limit = limit.limit.or(out.json.then_some(0));
    let letters = ops.letters(filter, limit.rows()).await?;
    if !out.json && !letters.is_empty() {
        out.table(&ops.letter_groups(filter).await?)?;
        out.line("")?;
    }
    out.list(&letters, NONE, limit)
}

fn show(out: Output, letter: &Letter) -> Result<()> {
    if out.json {
        return out.json_lines(&[letter]);
    }
    let columns = LetterRow::COLUMNS.iter().copied().zip(letter.row.cells());
    let properties = letter.properties.iter().map(|(name, value)| {
        (name.as_str(), value.as_str().map_or_else(|| value.to_string(), String::from))
    });
    let more = [
        ("replays to", optional(&letter.row.queue)),
        ("body (base64)", optional(&letter.body_base64)),
    ];
    out.fields(columns.chain(properties).chain(more))?;
    out.line("")?;
    letter
        .text()
        .iter()
        .flat_map(|body| body.lines())
        .try_for_each(|line| out.line(printable(line)))?;
    out.line("")
}

fn read_body(path: PathBuf) -> Result<String> {
    let body = if path.as_os_str() == "-" {
        io::read_to_string(io::stdin())
    } else {
        std::fs::read_to_string(&path)
    };
    body.with_context(|| format!("cannot read {}", path.display()))
}

impl Change {
    async fn select(&self, ops: &Ops, verb: &str) -> Result<Selection> {
        let selection = ops.select(&self.which.filter, self.which.all).await?;
        let is_bulk = self.which.filter.ids.len() != 1 && selection.count() > 0;
        let question = format!("{verb} {}?", counted(selection.count() as u64, "dead letter"));
        confirm(question, self.yes || self.dry_run || !is_bulk)?;
        Ok(selection)
    }

    fn report(&self, out: Output, fates: &[Fate]) -> Result<Exit> {
        if out.json || fates.len() <= FATES_LISTED {
            out.list(fates, "No dead letters match.", Limit { limit: Some(0) })?;
        } else {
            let groups = Fate::grouped(fates).into_iter();
            out.fields(groups.map(|(count, fate)| {
                (fate.outcome, format!("{} ({})", counted(count, "letter"), fate.reason))
            }))?;
        }
        if self.dry_run {
            note("This was a dry run: nothing was changed.");
        }
        // Letters that a filter matched and another operator then took are no failure.
        Ok(match () {
            () if fates.iter().any(Fate::is_refused) => Exit::Partly,
            () if !self.which.filter.ids.is_empty() && fates.iter().any(Fate::is_gone) => {
                Exit::NotFound
            }
            () => Exit::Done,
        })
    }
}

impl Row for LetterRow {
    const COLUMNS: &[&str] = &["id", "at (UTC)", "reason", "routing key", "flow", "run", "detail"];

    fn cells(&self) -> Vec<String> {
        let Self { id, at, reason, routing_key, flow_id, run_id, detail, .. } = self;
        vec![
            id.to_string(),
            time(*at),
            reason.clone(),
            routing_key.clone(),
            optional(flow_id),
            optional(run_id),
            detail.clone(),
        ]
    }
}

impl Row for LetterGroup {
    const COLUMNS: &[&str] = &["count", "reason", "cause", "first (UTC)", "last (UTC)"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.count.to_string(),
            self.reason.clone(),
            self.cause.clone(),
            time(self.first_at),
            time(self.last_at),
        ]
    }
}

impl Row for Fate {
    const COLUMNS: &[&str] = &["id", "outcome", "reason", "detail"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.outcome.to_owned(),
            self.reason.to_owned(),
            optional(&self.detail),
        ]
    }
}
