//! Runs with their ancestors: parent links, and completion passed upward.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};

use super::filter::{Place, Verdict};
use super::{Run, RunEvent};
use crate::message::{FlowMessage, LaneName, Reason, Refusal, RunKey, RunName};

/// Levels of subflows below a top-level run.
pub const MAX_SUBFLOW_DEPTH: usize = 16;

/// The runs that a transaction touches, with every ancestor of each.
#[derive(Clone, Debug)]
pub struct Runs {
    runs: HashMap<RunKey, Run>,
    now: DateTime<Utc>,
    /// The completions that changes have caused, children before parents.
    pub events: Vec<RunEvent>,
}

impl Runs {
    pub fn new(runs: impl IntoIterator<Item = Run>, now: DateTime<Utc>) -> Self {
        let runs = runs.into_iter().map(|run| (run.name.key(), run)).collect();
        Self { runs, now, events: Vec::new() }
    }

    pub fn get(&self, key: RunKey) -> Option<&Run> {
        self.runs.get(&key)
    }

    pub fn get_mut(&mut self, key: RunKey) -> Option<&mut Run> {
        self.runs.get_mut(&key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RunKey, &Run)> {
        self.runs.iter().map(|(key, run)| (*key, run))
    }

    /// A run, then each of its ancestors.
    pub fn lineage(&self, key: RunKey) -> impl Iterator<Item = &Run> {
        let parent = |run: &&Run| self.get(run.parent.as_ref()?.key());
        std::iter::successors(self.get(key), parent)
    }

    /// Closing a run closes its subflows, before their own rows say so.
    pub fn is_closed(&self, key: RunKey) -> bool {
        self.lineage(key).any(|run| run.closed_at.is_some())
    }

    /// A run whose messages must wait a moment, until its cleanup has freed its name.
    pub fn restarting(&self) -> Option<&RunName> {
        self.runs.values().find(|run| run.restarts).map(|run| &run.name)
    }

    /// Those that have counted a message since they were as in `earlier`.
    pub fn counted_since(&self, earlier: &Self) -> HashSet<RunKey> {
        let progress_then =
            |key| earlier.get(key).map(|run| run.tally.progress).unwrap_or_default();
        let changed = self.iter().filter(|(key, run)| run.tally.progress != progress_then(*key));
        changed.map(|(key, _)| key).collect()
    }

    /// Lets a message into its run, applying its total and its parent link, and says what
    /// kind of run that is. A refused message changes nothing.
    pub fn enter(&mut self, message: &FlowMessage) -> Result<Place, Refusal> {
        if self.is_closed(message.run) {
            return Err(closed("the run has been closed", &message.name));
        }
        let known = self.get(message.run).and_then(|run| run.parent.as_ref());
        match (known, &message.parent) {
            (Some(known), Some(parent)) if known != parent => {
                return Err(Refusal::invalid("parent_run differs from the run's parent")
                    .with(format_args!("its parent is {known}, not {parent}")));
            }
            (None, Some(parent)) => self.link(message, parent)?,
            _ => {}
        }
        let run = self.open(message.run, &message.name);
        if let Some(expected) = message.expected {
            run.declare(expected);
        }
        Ok(run.place())
    }

    fn open(&mut self, key: RunKey, name: &RunName) -> &mut Run {
        self.runs.entry(key).or_insert_with(|| Run::new(name.clone(), self.now))
    }

    fn link(&mut self, message: &FlowMessage, parent: &RunName) -> Result<(), Refusal> {
        let above = parent.key();
        if self.is_closed(above) {
            return Err(closed("the parent run has been closed", parent));
        }
        if above == message.run || self.lineage(above).any(|run| run.name == message.name) {
            return Err(
                Refusal::invalid("parent_run would make the run its own ancestor").with(parent)
            );
        }
        let mut height = self.get(message.run).map_or(0, |run| run.tally.height);
        if self.lineage(above).count().max(1) + height > MAX_SUBFLOW_DEPTH {
            let cause = format!("subflows are nested over {MAX_SUBFLOW_DEPTH} levels deep");
            return Err(Refusal::too_large(cause));
        }
        let child = self.open(message.run, &message.name);
        child.parent = Some(parent.clone());
        let lanes_of_completed = child.completed_at.map(|_| child.tally.lanes.clone());
        let parent = self.open(above, parent);
        if let Some(lanes) = lanes_of_completed {
            parent.count_subflow(&lanes);
        }
        let mut next = Some(above);
        while let Some(run) = next.and_then(|key| self.runs.get_mut(&key)) {
            height += 1;
            run.tally.height = run.tally.height.max(height);
            next = run.parent.as_ref().map(RunName::key);
        }
        Ok(())
    }

    /// Counts a message that has entered, and says whether its run had completed before it.
    pub fn count(&mut self, message: &FlowMessage, verdict: &Verdict, lane: &LaneName) -> bool {
        let run = self.open(message.run, &message.name);
        let late = run.completed_at.is_some();
        run.count(message, verdict);
        self.pass_upward(message.run, lane, verdict.is_progress(), false);
        late
    }

    /// Completes an open run with what it has. No message causes that, so its event goes through the built-in lane.
    pub fn complete(&mut self, key: RunKey, forced: bool) {
        if let Some(run) = self.get_mut(key).filter(|run| run.completed_at.is_none()) {
            run.forced = forced;
            self.pass_upward(key, &LaneName::FLOWS, true, true);
        }
    }

    /// Walks upward, marking each run active and completing those that are due.
    fn pass_upward(
        &mut self,
        key: RunKey,
        lane: &LaneName,
        mut is_progress: bool,
        mut regardless: bool,
    ) {
        let (mut next, mut child_completed) = (Some(key), false);
        while let Some(run) = next.and_then(|key| self.runs.get_mut(&key)) {
            is_progress |= child_completed;
            run.note_activity(self.now, is_progress);
            run.note_lane(lane);
            if let Some(child) = self.events.last().filter(|_| child_completed) {
                run.count_subflow(&child.lanes);
            }
            child_completed = std::mem::take(&mut regardless) || run.is_due();
            if child_completed {
                self.events.push(run.complete(self.now));
            }
            next = run.parent.as_ref().map(RunName::key);
        }
    }
}

fn closed(cause: &str, name: &RunName) -> Refusal {
    Refusal::new(Reason::RunClosed, cause).with(name)
}

#[cfg(test)]
mod tests;
