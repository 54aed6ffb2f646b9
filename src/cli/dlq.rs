//! `dlq`.

use std::io;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::Exit;
use super::filters::{LetterFlags, Paging};
use super::output::{Output, Row, confirm, note, optional, printable, progress, time};
use crate::ops::{
    Edit, Fate, FateGroup, Letter, LetterFilter, LetterGroup, LetterRow, Ops, Outcome, Replay,
    Selection, counted,
};

/// A table lists the fate of each of this many letters. Beyond that it groups them.
const FATES_LISTED: usize = 20;

#[derive(Subcommand)]
pub enum Dlq {
    /// List dead letters under a summary by reason and cause; with --json, all of them
    List {
        #[command(flatten)]
        which: LetterFlags,
        /// Only the summary
        #[arg(long)]
        summary: bool,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show letters whole
    Show(LetterFlags),
    /// Write letters whole, as JSON Lines
    Export(LetterFlags),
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
        /// At most this many letters a second
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
    },
    /// Delete letters for good, leaving an audit row for each
    Discard(Change),
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    which: LetterFlags,
    /// Only this many, the oldest first
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<NonZeroUsize>,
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
            Self::List { which, summary, paging } => {
                list(ops, out, &(&which).into(), summary, paging).await
            }
            Self::Show(which) => {
                let selection = ops.select(&(&which).into(), which.all).await?;
                ops.export(&selection, |letter| show(out, &letter)).await.map(|()| Exit::Done)
            }
            Self::Export(which) => {
                let selection = ops.select(&(&which).into(), true).await?;
                ops.export(&selection, |letter| out.json_lines(&[letter]))
                    .await
                    .map(|()| Exit::Done)
            }
            Self::Replay { change, body, routing_key, rate } => {
                let edit = Edit { body: body.map(read_body).transpose()?, routing_key };
                let how = Replay { edit, rate, dry_run: change.dry_run };
                let selection = change.select(ops, "Replay").await?;
                let bar = progress("replaying", Some(selection.count() as u64));
                let fates = ops.replay(&selection, &how, move |done| bar.inc(done as u64)).await?;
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
    mut paging: Paging,
) -> Result<Exit> {
    const NONE: &str = "No dead letters.";
    if summary {
        return out.list(&ops.letter_groups(filter).await?, NONE);
    }
    // A script that counts lines must not be handed a page that it did not ask for.
    if out.json {
        paging.limit.get_or_insert(0);
    }
    let letters = ops.letters(filter, paging.into()).await?;
    if !out.json && !letters.rows.is_empty() {
        out.table(&ops.letter_groups(filter).await?)?;
        out.line("")?;
    }
    out.page(&letters, NONE)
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
        ("lane", optional(&letter.row.lane)),
        ("replays to", optional(&letter.row.queue)),
        ("body (base64)", optional(&letter.body_base64)),
    ];
    out.fields(columns.chain(properties).chain(more))?;
    out.line("")?;
    if let Some(body) = letter.text() {
        for line in body.lines() {
            out.line(printable(line))?;
        }
    }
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
        let mut selection = ops.select(&(&self.which).into(), self.which.all).await?;
        if let Some(limit) = self.limit {
            selection.truncate(limit.get());
        }
        let is_bulk = self.which.ids.len() != 1 && selection.count() > 0;
        let question = format!("{verb} {}?", counted(selection.count() as u64, "dead letter"));
        confirm(question, self.yes || self.dry_run || !is_bulk)?;
        Ok(selection)
    }

    fn report(&self, out: Output, fates: &[Fate]) -> Result<Exit> {
        if out.json || fates.len() <= FATES_LISTED {
            out.list(fates, "No dead letters match.")?;
        } else {
            out.table(&Fate::grouped(fates))?;
        }
        if self.dry_run {
            note("This was a dry run: nothing was changed.");
        }
        let has = |outcome| fates.iter().any(|fate| fate.outcome == outcome);
        // Letters that a filter matched and another operator then took are no failure.
        Ok(if has(Outcome::DeadLetter) {
            Exit::Partly
        } else if has(Outcome::Gone) && !self.which.ids.is_empty() {
            Exit::NotFound
        } else {
            Exit::Done
        })
    }
}

impl Row for FateGroup {
    const COLUMNS: &[&str] = &["letters", "outcome", "reason", "for example"];

    fn cells(&self) -> Vec<String> {
        let example = format!("letter {} {}", self.first_id, optional(&self.first_detail));
        vec![self.count.to_string(), self.outcome.as_str().to_owned(), self.reason.clone(), example]
    }
}

impl Row for LetterRow {
    const COLUMNS: &[&str] =
        &["id", "at (UTC)", "reason", "routing key", "flow", "run", "detail", "body starts"];

    fn cells(&self) -> Vec<String> {
        let Self { id, at, reason, routing_key, flow_id, run_id, detail, body_start, .. } = self;
        vec![
            id.to_string(),
            time(*at),
            reason.as_str().to_owned(),
            routing_key.clone(),
            optional(flow_id),
            optional(run_id),
            detail.clone(),
            body_start.clone(),
        ]
    }
}

impl Row for LetterGroup {
    const COLUMNS: &[&str] = &["count", "reason", "cause", "first (UTC)", "last (UTC)"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.count.to_string(),
            self.reason.as_str().to_owned(),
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
            self.outcome.as_str().to_owned(),
            self.reason.to_owned(),
            optional(&self.detail),
        ]
    }
}
