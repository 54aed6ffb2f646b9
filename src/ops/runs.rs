//! Runs: their progress, what blocks them, and completing one by hand.

use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{BadRequest, NotFound, Ops, RunFilter, RunState, persist};
use crate::ledger::audit::{About, Entry, Happening};
use crate::message::event::{Missing, Progress};
use crate::message::{Expected, Jobs, RunName};
use crate::outbox::Draft;
use crate::rules::Run;

/// A run as an operator sees it.
#[derive(Debug, Serialize)]
pub struct RunView {
    #[serde(flatten)]
    pub name: RunName,
    pub state: RunState,
    pub parent_run: Option<RunName>,
    pub expected: Option<Expected>,
    #[serde(flatten)]
    pub progress: Progress,
    pub started_at: DateTime<Utc>,
    pub active_at: DateTime<Utc>,
    pub completed_at: Option<DateTime<Utc>>,
    pub closed_at: Option<DateTime<Utc>>,
    pub forced: bool,
    /// For an incomplete run. A list gives only the counts.
    pub missing: Option<Missing>,
    /// Up to 100, the incomplete ones first. A list leaves them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subflow_runs: Vec<RunView>,
}

impl From<Run> for RunView {
    fn from(run: Run) -> Self {
        Self {
            state: RunState::of(&run),
            missing: run.completed_at.is_none().then(|| run.missing()),
            name: run.name,
            parent_run: run.parent,
            expected: run.expected,
            progress: run.tally.progress,
            started_at: run.started_at,
            active_at: run.active_at,
            completed_at: run.completed_at,
            closed_at: run.closed_at,
            forced: run.forced,
            subflow_runs: Vec::new(),
        }
    }
}

impl RunView {
    /// Each kind that it has had or waits for: its name, how many came, and how many are expected.
    pub fn counts(&self) -> Vec<(&'static str, u64, Option<u64>)> {
        let (expected, Progress { records, pages, jobs, subflows }) =
            (self.expected.unwrap_or_default(), self.progress);
        let wanted_jobs = expected.jobs.map(|wanted| match wanted {
            Jobs::Count(count) => count,
            Jobs::Forwarded => records.forwarded,
        });
        let all = [
            ("records", records.seen, expected.records),
            ("pages", pages.seen, expected.pages),
            ("jobs", jobs.ok + jobs.failed, wanted_jobs),
            ("subflows", subflows, expected.subflows),
        ];
        all.into_iter().filter(|(_, had, wanted)| *had > 0 || wanted.is_some()).collect()
    }

    /// What keeps it from completing, a phrase each.
    pub fn blockers(&self) -> Vec<String> {
        let Some(missing) = &self.missing else { return Vec::new() };
        let mut phrases = Vec::from_iter(missing.expected.then(|| "no total declared".to_owned()));
        for (count, noun) in [
            (missing.records, "record"),
            (missing.pages, "page"),
            (missing.jobs, "job"),
            (missing.subflows, "subflow"),
        ] {
            phrases.extend((count > 0).then(|| format!("{} missing", super::counted(count, noun))));
        }
        for (gaps, what) in [(&missing.seq_gaps, "seq"), (&missing.page_gaps, "page")] {
            let range = |&[from, to]: &[u64; 2]| {
                if from == to { from.to_string() } else { format!("{from}-{to}") }
            };
            let mut ranges: Vec<_> = gaps.iter().take(12).map(range).collect();
            ranges.extend((gaps.len() > ranges.len()).then(|| "…".to_owned()));
            phrases.extend(
                (!gaps.is_empty()).then(|| format!("{what} {} not seen", ranges.join(", "))),
            );
        }
        phrases.extend(
            (missing.dead_letters > 0).then(|| super::counted(missing.dead_letters, "dead letter")),
        );
        phrases
    }
}

impl Ops {
    /// Newest first.
    pub async fn runs(&self, filter: &RunFilter, limit: i64) -> Result<Vec<RunView>> {
        let mut tx = self.read().await?;
        let mut runs: Vec<RunView> =
            tx.list_runs(filter, limit).await?.into_iter().map(RunView::from).collect();
        let mut open: Vec<_> =
            runs.iter_mut().filter_map(|run| Some((&run.name, run.missing.as_mut()?))).collect();
        let counts = tx.count_letters(&Vec::from_iter(open.iter().map(|run| run.0))).await?;
        open.iter_mut()
            .zip(counts)
            .for_each(|((_, missing), count)| missing.dead_letters = count.unsigned_abs());
        Ok(runs)
    }

    pub async fn run(&self, name: &RunName) -> Result<RunView> {
        let mut tx = self.read().await?;
        let run = tx.find_run(name).await?.ok_or_else(|| no_run(name))?;
        let missing = if run.completed_at.is_none() { Some(tx.missing(&run).await?) } else { None };
        let subflow_runs = tx.subflows(name).await?.into_iter().map(RunView::from).collect();
        Ok(RunView { missing, subflow_runs, ..run.into() })
    }

    /// Returns once the run has completed or been closed. It need not exist yet.
    pub async fn wait(&self, name: &RunName) -> Result<RunView> {
        loop {
            let run = self.read().await?.find_run(name).await?;
            if let Some(run) = run.filter(|run| run.completed_at.or(run.closed_at).is_some()) {
                return Ok(run.into());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Sends the run's one completion event now, marked `forced`.
    pub async fn complete(&self, name: &RunName) -> Result<RunView> {
        let key = name.key();
        let force = || async {
            let mut tx = self.backend.ledger.write().await?;
            let mut runs = tx.lock_existing_runs(&[key]).await?;
            let (before, is_closed) = (runs.get(key).map(RunState::of), runs.is_closed(key));
            if is_closed || !matches!(before, Some(RunState::Open | RunState::Stalled)) {
                return Ok(if is_closed { Some(RunState::Closed) } else { before });
            }
            runs.complete(key, true);
            tx.save_runs(&runs).await?;
            let about = About::from(name.clone());
            tx.audit(&[Entry { what: Happening::ForcedCompletion, about: &about, detail: None }])
                .await?;
            Draft::of(runs.events).commit(&self.backend, tx, None).await.map(|_| before)
        };
        match persist(force).await?.ok_or_else(|| no_run(name))? {
            RunState::Open | RunState::Stalled => self.run(name).await,
            state => bail!(BadRequest(format!("run {name} is already {}", state.as_str()))),
        }
    }
}

pub(super) fn no_run(name: &RunName) -> NotFound {
    NotFound(format!("there is no run {name}"))
}
