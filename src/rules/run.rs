//! One run: what it has had, what it waits for, and when it is complete.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::filter::{Claim, Place, Verdict};
use crate::message::event::{Completed, Event, Missing, Progress, Stalled};
use crate::message::{Expected, FlowMessage, Jobs, Kind, LaneName, RunName, RunToken, digest};

/// A run's state.
#[derive(Clone, Debug)]
pub struct Run {
    pub name: RunName,
    /// Redis's marks are tied to it. It changes when a slot's content is replaced.
    pub token: RunToken,
    pub parent: Option<RunName>,
    pub expected: Option<Expected>,
    pub tally: Tally,
    /// Rows that it owns in the filter.
    pub keys: i64,
    pub started_at: DateTime<Utc>,
    pub active_at: DateTime<Utc>,
    pub completed_at: Option<DateTime<Utc>>,
    pub forced: bool,
    pub stalled_at: Option<DateTime<Utc>>,
    pub closed_at: Option<DateTime<Utc>>,
    /// Version 1 began it.
    pub has_keyless_slots: bool,
    /// An operator has erased an id that it had.
    pub has_erased_slots: bool,
    /// It has no run id and was closed for idleness, so it begins anew once it has been cleaned.
    pub restarts: bool,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Open,
    Stalled,
    Completed,
    Closed,
}

impl RunState {
    pub const ALL: [Self; 4] = [Self::Open, Self::Stalled, Self::Completed, Self::Closed];

    pub(crate) fn of(run: &Run) -> Self {
        match run {
            Run { closed_at: Some(_), .. } => Self::Closed,
            Run { completed_at: Some(_), .. } => Self::Completed,
            Run { stalled_at: Some(at), active_at, .. } if at >= active_at => Self::Stalled,
            _ => Self::Open,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Stalled => "stalled",
            Self::Completed => "completed",
            Self::Closed => "closed",
        }
    }
}

/// A run's counters, stored as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    #[serde(flatten)]
    pub progress: Progress,
    /// Jobs that quote the id of a forwarded record.
    pub records_reported: u64,
    /// The largest number of jobs declared. It still binds once `"forwarded"` is declared too.
    pub least_jobs: u64,
    /// Levels of subflows below it.
    pub height: usize,
    /// How many `flow.stalled` it has sent after its first.
    #[serde(default)]
    pub later_stalls: u32,
    #[serde(default)]
    pub has_progressed_since_stall: bool,
    /// The lanes that its messages and events have gone through, and those of its completed subflows.
    #[serde(default = "lanes_of_version_1")]
    pub lanes: Vec<LaneName>,
}

fn lanes_of_version_1() -> Vec<LaneName> {
    vec![LaneName::FLOWS]
}

/// An event about a run, with the lanes whose messages must go out before it.
#[derive(Clone, Debug)]
pub struct RunEvent {
    pub event: Event,
    pub lanes: Vec<LaneName>,
}

impl Run {
    pub fn new(name: RunName, now: DateTime<Utc>) -> Self {
        Self {
            name,
            token: RunToken(Uuid::nil()),
            parent: None,
            expected: None,
            tally: Tally::default(),
            keys: 0,
            started_at: now,
            active_at: now,
            completed_at: None,
            forced: false,
            stalled_at: None,
            closed_at: None,
            has_keyless_slots: false,
            has_erased_slots: false,
            restarts: false,
        }
    }

    pub(super) fn place(&self) -> Place {
        Place {
            in_subflow: self.parent.is_some(),
            is_endless: self.name.is_default() && self.expected.is_none(),
            has_keyless_slots: self.has_keyless_slots,
            has_erased_slots: self.has_erased_slots,
        }
    }

    /// A run reads as stalled until something comes for it after its stall.
    pub(super) fn note_activity(&mut self, now: DateTime<Utc>, is_progress: bool) {
        let after_stall = self.stalled_at.map(|at| at + TimeDelta::microseconds(1));
        self.active_at = self.active_at.max(now).max(after_stall.unwrap_or(now));
        self.tally.has_progressed_since_stall |= is_progress;
    }

    pub(super) fn note_lane(&mut self, lane: &LaneName) {
        if !self.tally.lanes.contains(lane) {
            self.tally.lanes.push(lane.clone());
        }
    }

    /// Counts a subflow that has completed, having used these lanes.
    pub(super) fn count_subflow(&mut self, lanes: &[LaneName]) {
        self.tally.progress.subflows += 1;
        for lane in lanes {
            self.note_lane(lane);
        }
    }

    /// Of two values for a kind, the larger stands.
    pub(super) fn declare(&mut self, more: Expected) {
        let before = self.expected;
        let expected = self.expected.get_or_insert_default();
        expected.records = expected.records.max(more.records);
        expected.pages = expected.pages.max(more.pages);
        expected.subflows = expected.subflows.max(more.subflows);
        if let Some(Jobs::Count(jobs)) = more.jobs {
            self.tally.least_jobs = self.tally.least_jobs.max(jobs);
        }
        expected.jobs = match (expected.jobs, more.jobs) {
            (None, None) => None,
            (Some(Jobs::Forwarded), _) | (_, Some(Jobs::Forwarded)) => Some(Jobs::Forwarded),
            _ => Some(Jobs::Count(self.tally.least_jobs)),
        };
        self.tally.has_progressed_since_stall |= self.expected != before;
    }

    pub(super) fn count(&mut self, message: &FlowMessage, verdict: &Verdict) {
        let Tally { progress, records_reported, .. } = &mut self.tally;
        self.keys += verdict.rows_added;
        if verdict.replaces_content {
            self.token = RunToken(digest(&[self.token.as_bytes(), verdict.id.as_bytes()]));
        }
        let counts = match (message.kind, verdict.claim, message.item.failed) {
            (Kind::Record, ..) => &mut progress.records,
            (Kind::Page, ..) => &mut progress.pages,
            (Kind::Job, Claim::First, failed) => {
                *(if failed { &mut progress.jobs.failed } else { &mut progress.jobs.ok }) += 1;
                *records_reported += u64::from(message.item.reports_on.is_some());
                return;
            }
            // A job has two statuses, so an update to `ok` follows a `failed`.
            (Kind::Job, Claim::Update, false) => {
                progress.jobs.failed = progress.jobs.failed.saturating_sub(1);
                progress.jobs.ok += 1;
                return;
            }
            _ => return,
        };
        counts.seen += u64::from(verdict.claim == Claim::First);
        if verdict.duplicate.is_some() {
            counts.duplicates += 1;
        } else {
            counts.forwarded += 1;
        }
    }

    /// The counts that it still lacks.
    pub fn missing(&self) -> Missing {
        let Tally { progress, records_reported, least_jobs, .. } = self.tally;
        let expected = self.expected.unwrap_or_default();
        let lack = |wanted: Option<u64>, had: u64| wanted.unwrap_or(0).saturating_sub(had);
        let per_record =
            (expected.jobs == Some(Jobs::Forwarded)).then_some(progress.records.forwarded);
        Missing {
            expected: self.expected.is_none(),
            records: lack(expected.records, progress.records.seen),
            pages: lack(expected.pages, progress.pages.seen),
            jobs: lack(Some(least_jobs), progress.jobs.ok + progress.jobs.failed)
                .max(lack(per_record, records_reported)),
            subflows: lack(expected.subflows, progress.subflows),
            ..Missing::default()
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.completed_at.is_none() && self.missing() == Missing::default()
    }

    pub(super) fn complete(&mut self, now: DateTime<Utc>) -> RunEvent {
        self.completed_at = Some(now);
        let event = Completed {
            event_id: self.event_id("completed"),
            flow_id: self.name.flow_id.clone(),
            run_id: self.name.run_id.clone(),
            parent_run: self.parent.clone(),
            started_at: self.started_at.min(now),
            completed_at: now,
            expected: self.expected.unwrap_or_default(),
            forced: self.forced,
            progress: self.tally.progress,
        };
        let event = match self.parent {
            Some(_) => Event::SubflowCompleted(event),
            None => Event::FlowCompleted(event),
        };
        RunEvent { event, lanes: self.tally.lanes.clone() }
    }

    /// Makes it read as stalled. It says so the first time, and again only after new progress.
    pub fn stall(&mut self, missing: Missing, now: DateTime<Utc>) -> Option<RunEvent> {
        let has_stalled_before = self.stalled_at.replace(now.max(self.active_at)).is_some();
        let has_progressed = std::mem::take(&mut self.tally.has_progressed_since_stall);
        if has_stalled_before && !has_progressed {
            return None;
        }
        self.tally.later_stalls += u32::from(has_stalled_before);
        self.note_lane(&LaneName::FLOWS);
        let event = Event::FlowStalled(Stalled {
            event_id: self.event_id(&format!("stalled {}", self.tally.later_stalls)),
            flow_id: self.name.flow_id.clone(),
            run_id: self.name.run_id.clone(),
            parent_run: self.parent.clone(),
            started_at: self.started_at,
            idle_since: self.active_at,
            expected: self.expected.unwrap_or_default(),
            progress: self.tally.progress,
            missing,
        });
        Some(RunEvent { event, lanes: self.tally.lanes.clone() })
    }

    fn event_id(&self, event: &str) -> Uuid {
        let started = self.started_at.timestamp_micros().to_be_bytes();
        digest(&[self.name.key().as_bytes(), &started, event.as_bytes()])
    }
}
