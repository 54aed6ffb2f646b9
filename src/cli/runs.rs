//! `runs`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::Exit;
use super::filters::{Paging, RunFlags};
use super::output::{Output, Row, confirm, note, optional, spinner, time};
use crate::message::RunName;
use crate::ops::{Error, Gap, Ops, RunLetters, RunView};
use crate::rules::Span;

#[derive(Subcommand)]
pub enum Runs {
    /// List top-level runs with their progress
    List {
        #[command(flatten)]
        filter: RunFlags,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a run, what it lacks, and its subflows
    Show(Name),
    /// List the seq and page numbers that a run lacks
    Gaps {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        paging: Paging,
    },
    /// Wait until a run completes; exit 4 if it is closed first or time runs out
    Wait {
        #[command(flatten)]
        name: Name,
        /// Give up after this long, such as 10m
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
    /// Send a run's flow.completed now, marked as forced
    Complete {
        #[command(flatten)]
        name: Name,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct Name {
    flow: String,
    /// [default: default]
    run: Option<String>,
    /// The run, as other commands name it
    #[arg(long = "run", conflicts_with = "run", value_name = "RUN")]
    run_flag: Option<String>,
}

impl From<Name> for RunName {
    fn from(name: Name) -> Self {
        Self::new(name.flow, name.run.or(name.run_flag).unwrap_or_else(Self::default_run))
    }
}

impl Runs {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        match self {
            Self::List { filter, paging } => out.page(
                &ops.runs(&filter.into(), paging.into()).await?,
                "No runs match. Subflows are listed with --subflows.",
            ),
            Self::Gaps { name, paging } => {
                out.page(&ops.gaps(&name.into(), paging.into()).await?, "No gaps.")
            }
            Self::Show(name) => show(out, &ops.run(&name.into()).await?),
            Self::Wait { name, timeout } => wait(ops, out, &name.into(), timeout).await,
            Self::Complete { name, yes } => {
                let run = ops.run(&name.into()).await?;
                let question =
                    format!("Complete {} regardless of: {}?", run.name, run.blockers().join("; "));
                confirm(question, yes || run.missing.is_none())?;
                show(out, &ops.complete(&run.name).await?)
            }
        }
    }
}

async fn wait(ops: &Ops, out: Output, name: &RunName, timeout: Option<Span>) -> Result<Exit> {
    let spinner = spinner("waiting");
    let ended =
        tokio::time::timeout(timeout.map_or(Duration::MAX, |span| span.0), ops.wait(name)).await;
    drop(spinner);
    let run = match ended {
        Ok(run) => run?,
        Err(_) => {
            note("Time ran out.");
            match ops.run(name).await {
                Err(Error::NotFound(_)) => return Ok(Exit::Partly),
                run => run?,
            }
        }
    };
    show(out, &run).map(|done| if run.completed_at.is_some() { done } else { Exit::Partly })
}

fn show(out: Output, run: &RunView) -> Result<Exit> {
    if out.json {
        return out.json_lines(&[run]).map(|()| Exit::Done);
    }
    let (records, pages) = (run.progress.records, run.progress.pages);
    let RunName { flow_id, run_id } = &run.name;
    let [flow_id, run_id] = [flow_id, run_id].map(|id| format!("'{}'", id.replace('\'', r"'\''")));
    let letters = |count: i64, flag: &str| match count {
        0 => String::new(),
        _ => format!("{count}: flowgate dlq list --flow {flow_id} --run {run_id}{flag}"),
    };
    let RunLetters { own, of_subflows, unnamed } = run.dead_letters.unwrap_or_default();
    let all_gaps = run.has_more_gaps().then(|| format!("flowgate runs gaps {flow_id} {run_id}"));
    out.fields([
        ("flow", run.name.flow_id.clone()),
        ("run", run.name.run_id.clone()),
        ("parent", optional(&run.parent_run)),
        ("state", state(run)),
        ("progress", counts(run)),
        ("forwarded", (records.forwarded + pages.forwarded).to_string()),
        ("duplicates", (records.duplicates + pages.duplicates).to_string()),
        ("failed jobs", optional(&Some(run.progress.jobs.failed).filter(|&failed| failed > 0))),
        ("blocked by", run.blockers().join("; ")),
        ("all gaps", optional(&all_gaps)),
        ("dead letters", letters(own, "")),
        ("dead letters of subflows", letters(of_subflows, " --subflows")),
        ("dead letters that name no run", letters(unnamed, " --unnamed")),
        ("started (UTC)", time(run.started_at)),
        ("last active (UTC)", time(run.active_at)),
        ("completed (UTC)", optional(&run.completed_at.map(time))),
        ("closed (UTC)", optional(&run.closed_at.map(time))),
    ])?;
    out.section("Subflows", &run.subflow_runs)?;
    if run.has_more_subflows {
        note(format_args!(
            "There are more: flowgate runs list --parent-flow {flow_id} --parent-run {run_id}"
        ));
    }
    Ok(Exit::Done)
}

fn state(run: &RunView) -> String {
    [run.state.as_str(), if run.forced { " (forced)" } else { "" }].concat()
}

fn counts(run: &RunView) -> String {
    let count = |(noun, had, wanted): (&str, u64, Option<u64>)| {
        format!("{had}/{} {noun}", wanted.map_or("?".to_owned(), |n| n.to_string()))
    };
    run.counts().into_iter().map(count).collect::<Vec<_>>().join(", ")
}

impl Row for RunView {
    const COLUMNS: &[&str] =
        &["flow", "run", "state", "progress", "last active (UTC)", "blocked by"];

    fn cells(&self) -> Vec<String> {
        let RunName { flow_id, run_id } = self.name.clone();
        vec![
            flow_id,
            run_id,
            state(self),
            counts(self),
            time(self.active_at),
            self.blockers().join("; "),
        ]
    }
}

impl Row for Gap {
    const COLUMNS: &[&str] = &["of", "from", "to"];

    fn cells(&self) -> Vec<String> {
        vec![self.of.to_owned(), self.from.to_string(), self.to.to_string()]
    }
}
