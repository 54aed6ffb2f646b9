//! Runs: their progress, what blocks them, and completing one by hand.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{
    BadRequest, Error, Gap, LetterFilter, Listed, NotFound, Ops, Result, RunFilter, RunState,
    Window, persist,
};
use crate::ledger::audit::{About, Entry, Happening};
use crate::ledger::{Read, Tx};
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
    /// There are more subflows than those.
    pub has_more_subflows: bool,
    /// A list leaves them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<RunLetters>,
}

/// How many dead letters concern a run.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RunLetters {
    pub own: i64,
    /// Of its subflows, at any depth. That includes a subflow whose every message was refused.
    pub of_subflows: i64,
    /// They name no run, and came while this one was open.
    pub unnamed: i64,
}

/// A line of blockers names this many gaps of each kind.
const GAPS_NAMED: usize = 12;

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
            has_more_subflows: false,
            dead_letters: None,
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

    /// Whether [`blockers`](Self::blockers) leaves out some of the gaps.
    pub fn has_more_gaps(&self) -> bool {
        self.missing
            .iter()
            .any(|missing| missing.seq_gaps.len().max(missing.page_gaps.len()) > GAPS_NAMED)
    }

    /// What keeps it from completing, a phrase each.
    pub fn blockers(&self) -> Vec<String> {
        let Some(missing) = &self.missing else { return Vec::new() };
        let mut phrases = Vec::new();
        if missing.expected {
            phrases.push("no total declared".to_owned());
        }
        for (count, noun) in [
            (missing.records, "record"),
            (missing.pages, "page"),
            (missing.jobs, "job"),
            (missing.subflows, "subflow"),
        ] {
            if count > 0 {
                phrases.push(format!("{} missing", super::counted(count, noun)));
            }
        }
        for (gaps, what) in [(&missing.seq_gaps, "seq"), (&missing.page_gaps, "page")] {
            let range = |&[from, to]: &[u64; 2]| {
                if from == to { from.to_string() } else { format!("{from}-{to}") }
            };
            let mut ranges: Vec<_> = gaps.iter().take(GAPS_NAMED).map(range).collect();
            if gaps.len() > ranges.len() {
                ranges.push("…".to_owned());
            }
            if !gaps.is_empty() {
                phrases.push(format!("{what} {} not seen", ranges.join(", ")));
            }
        }
        phrases.extend(
            (missing.dead_letters > 0).then(|| super::counted(missing.dead_letters, "dead letter")),
        );
        phrases
    }
}

impl Ops {
    /// Newest first.
    pub async fn runs(&self, filter: &RunFilter, window: Window) -> Result<Listed<RunView>> {
        list_runs(&mut self.read().await?, filter, window).await
    }

    pub async fn run(&self, name: &RunName) -> Result<RunView> {
        let mut tx = self.read().await?;
        let run = tx.runs().find(name).await?.ok_or_else(|| no_run(name))?;
        let missing =
            if run.completed_at.is_none() { Some(tx.runs().missing(&run).await?) } else { None };
        let subflows = list_runs(&mut tx, &RunFilter::under(name), Window::default()).await?;
        let (own, mut counts) = (LetterFilter::of_run(name), Vec::new());
        for (subflows, unnamed) in [(false, false), (true, false), (false, true)] {
            let groups =
                tx.letters().groups(&LetterFilter { subflows, unnamed, ..own.clone() }).await?;
            counts.push(groups.iter().map(|group| group.count).sum::<i64>());
        }
        Ok(RunView {
            missing,
            has_more_subflows: subflows.next.is_some(),
            subflow_runs: subflows.rows,
            dead_letters: Some(RunLetters {
                own: counts[0],
                of_subflows: counts[1] - counts[0],
                unnamed: counts[2],
            }),
            ..run.into()
        })
    }

    /// The `seq` and page numbers that a run lacks.
    pub async fn gaps(&self, name: &RunName, window: Window) -> Result<Listed<Gap>> {
        let mut tx = self.read().await?;
        let run = tx.runs().find(name).await?.ok_or_else(|| no_run(name))?;
        Ok(tx.runs().list_gaps(&run, window).await?)
    }

    /// Returns once the run has completed or been closed. It need not exist yet.
    pub async fn wait(&self, name: &RunName) -> Result<RunView> {
        loop {
            let run = self.read().await?.runs().find(name).await?;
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
            let mut tx = self.write().await?;
            let mut runs = tx.runs().lock_existing(&[key]).await?;
            let (before, is_closed) = (runs.get(key).map(RunState::of), runs.is_closed(key));
            if is_closed || !matches!(before, Some(RunState::Open | RunState::Stalled)) {
                return Ok(if is_closed { Some(RunState::Closed) } else { before });
            }
            runs.complete(key, true);
            tx.runs().save(&runs).await?;
            let about = About::from(name.clone());
            tx.audit()
                .add(&[Entry { what: Happening::ForcedCompletion, about: &about, detail: None }])
                .await?;
            Draft::of(runs.events).commit(&self.backend, tx, None).await.map(|_| before)
        };
        match persist(force).await?.ok_or_else(|| no_run(name))? {
            RunState::Open | RunState::Stalled => self.run(name).await,
            state => Err(BadRequest(format!("run {name} is already {}", state.as_str()))),
        }
    }
}

async fn list_runs(
    tx: &mut Tx<Read>,
    filter: &RunFilter,
    window: Window,
) -> Result<Listed<RunView>> {
    let mut listed = tx.runs().list(filter, window).await?.map(RunView::from);
    let counts =
        tx.letters().count(&Vec::from_iter(listed.rows.iter().map(|run| &run.name))).await?;
    for (run, count) in listed.rows.iter_mut().zip(counts) {
        if let Some(missing) = &mut run.missing {
            missing.dead_letters = count.unsigned_abs();
        }
    }
    Ok(listed)
}

pub(super) fn no_run(name: &RunName) -> Error {
    NotFound(format!("there is no run {name}"))
}
