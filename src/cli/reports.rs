//! `doctor`, `stats`, `commands`, and the rows of `audit`.

use anyhow::Result;
use clap::Subcommand;
use indicatif::HumanCount;

use super::Exit;
use super::filters::{CommandFlags, Paging};
use super::output::{Output, Row, optional, time};
use crate::ops::Error::NotFound;
use crate::ops::doctor::{Finding, Level};
use crate::ops::{
    AuditFilter, AuditRow, Bucket, Cleanup, CommandFilter, CommandRow, Holding, Ops, Source, Window,
};
use crate::rules::Span;

#[derive(Subcommand)]
pub enum Commands {
    /// List forwarded commands with their status
    List {
        #[command(flatten)]
        filter: CommandFlags,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a command and its history
    Show { id: String },
}

impl Commands {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        match self {
            Self::List { filter, paging } => {
                out.page(&ops.commands(&filter.into(), paging.into()).await?, "No commands match.")
            }
            Self::Show { id } => show_command(ops, id, out).await,
        }
    }
}

async fn show_command(ops: &Ops, id: String, out: Output) -> Result<Exit> {
    let filter = CommandFilter { id: Some(id.clone()), ..CommandFilter::default() };
    let command = ops.commands(&filter, Window::first(1)).await?.rows.pop();
    let command = command.ok_or_else(|| {
        NotFound(format!("no command {id} was forwarded; try `flowgate audit --command`"))
    })?;
    let filter = AuditFilter {
        id: Some(id),
        agent: Some(command.agent_id.clone()),
        ..AuditFilter::default()
    };
    let history = ops.audit(&filter, Window::ALL).await?.rows;
    if out.json {
        let mut whole = serde_json::to_value(&command)?;
        whole["history"] = serde_json::to_value(history)?;
        out.json_lines(&[whole])?;
    } else {
        out.fields(CommandRow::COLUMNS.iter().copied().zip(command.cells()))?;
        out.section("History", &history)?;
    }
    Ok(Exit::Done)
}

pub async fn doctor(ops: &Ops, out: Output) -> Result<Exit> {
    let findings = ops.doctor().await;
    out.list(&findings, "")?;
    Ok(if findings.iter().any(|finding| finding.level == Level::Fail) {
        Exit::Failed
    } else {
        Exit::Done
    })
}

pub async fn stats(ops: &Ops, since: Span, out: Output) -> Result<Exit> {
    let stats = ops.stats(since).await?;
    if out.json {
        return out.json_lines(&[stats]).map(|()| Exit::Done);
    }
    out.fields([
        ("period", format!("the last {}, from {} UTC", String::from(since), time(stats.from))),
        ("forwarded", count(stats.forwarded)),
        ("duplicates prevented", count(stats.duplicates)),
        (
            "commands admitted",
            optional(&stats.commands_admitted.map(|share| format!("{:.1}%", share * 100.0))),
        ),
        (
            "open runs",
            format!(
                "{}, {} stalled",
                count(stats.outstanding.open_runs),
                stats.outstanding.stalled_runs
            ),
        ),
        ("dead letters", count(stats.outstanding.dead_letters)),
    ])?;
    out.section("Per hour", &stats.per_hour)?;
    out.section("Per day", &stats.per_day)?;
    out.section("By lane", &stats.by_lane)?;
    out.section("By flow", &stats.by_flow)?;
    out.section("By command type", &stats.by_command_type)?;
    out.section("By agent", &stats.by_agent)?;
    out.section("Keys held", &stats.keys_held)?;
    out.section("The latest cleanups", &stats.cleanups).map(|()| Exit::Done)
}

fn count(count: i64) -> String {
    HumanCount(count.unsigned_abs()).to_string()
}

impl Row for Finding {
    const COLUMNS: &[&str] = &["", "check", "finding", "how to mend it"];

    fn cells(&self) -> Vec<String> {
        let level = match self.level {
            Level::Ok => "ok",
            Level::Warn => "WARN",
            Level::Fail => "FAIL",
        };
        vec![level.to_owned(), self.check.to_owned(), self.detail.clone(), optional(&self.fix)]
    }
}

impl Row for AuditRow {
    const COLUMNS: &[&str] = &["row", "at (UTC)", "kind", "id", "run or agent", "outcome", "why"];

    fn cells(&self) -> Vec<String> {
        let Self { id, at, kind, subject, outcome, .. } = self;
        vec![
            id.to_string(),
            time(*at),
            kind.clone(),
            optional(subject),
            self.owner(),
            outcome.as_str().to_owned(),
            self.explanation(),
        ]
    }
}

impl Row for CommandRow {
    const COLUMNS: &[&str] = &["id", "agent", "type", "status", "admitted (UTC)", "updated (UTC)"];

    fn cells(&self) -> Vec<String> {
        let words = [&self.command_id, &self.agent_id, &self.command_type, self.status.as_str()]
            .map(String::from);
        words.into_iter().chain([self.admitted_at, self.updated_at].map(time)).collect()
    }
}

impl Row for Bucket {
    const COLUMNS: &[&str] = &["from (UTC)", "forwarded", "duplicates"];

    fn cells(&self) -> Vec<String> {
        vec![time(self.at), count(self.forwarded), count(self.duplicates)]
    }
}

impl Row for Source {
    const COLUMNS: &[&str] = &["name", "forwarded", "duplicates", "mean time between duplicates"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            optional(&self.forwarded.map(count)),
            count(self.duplicates),
            self.mean_gap(),
        ]
    }
}

impl Row for Holding {
    const COLUMNS: &[&str] = &["flow", "runs", "keys"];

    fn cells(&self) -> Vec<String> {
        vec![self.flow_id.clone(), count(self.runs), count(self.keys)]
    }
}

impl Row for Cleanup {
    const COLUMNS: &[&str] =
        &["finished (UTC)", "trigger", "what", "keys", "rows", "ms", "waits for", "errors"];

    fn cells(&self) -> Vec<String> {
        let finished = self.finished_at.map_or_else(|| "pending".to_owned(), time);
        let figures = [self.keys_deleted, self.rows_deleted, self.duration_ms].map(count);
        [finished, self.trigger.as_str().to_owned(), self.scope()]
            .into_iter()
            .chain(figures)
            .chain([optional(&self.waits_for), self.errors.join("; ")])
            .collect()
    }
}
