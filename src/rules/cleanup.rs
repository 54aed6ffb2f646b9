//! The states of a cleanup, and when it may close a run.
//!
//! ```text
//! Requested ──backlog has passed──▶ Closing ──every run is closed──▶ Deleting ──▶ Finished
//! ```
//!
//! An abort passes through the first two at once. The ledger's queries find the requests and runs
//! that are worth a look, and these functions decide on them once they are locked.

use chrono::{DateTime, Utc};

use super::{Run, Span};

/// Two requests for a whole flow that come within this time are one, so the first waits that long.
pub const TWINS_WITHIN: Span = Span(std::time::Duration::from_millis(500));

/// What is stored of a request.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub abort: bool,
    pub is_for_whole_flow: bool,
    pub requested_at: DateTime<Utc>,
    pub is_started: bool,
    pub is_finished: bool,
}

/// The two times that a cleanup goes by.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub now: DateTime<Utc>,
    /// Everything that was published before it has been admitted.
    pub passed: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It waits for the messages that were published before it.
    Requested,
    /// It waits for runs that it may not close yet.
    Closing,
    /// Its runs' rows and keys are being deleted.
    Deleting,
    Finished,
}

/// What a started request does about one of its runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Close,
    /// The run never declared a total, so its end is its completion.
    CompleteAndClose,
    Wait(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Messages that were published before the run completed may still be queued.
    Backlog,
    Completion,
    /// A run with no total must be quiet for `flows.finish_grace`.
    Quiet,
}

impl Request {
    pub fn state(&self, has_open_runs: bool) -> State {
        match (self.is_finished, self.is_started, has_open_runs) {
            (true, ..) => State::Finished,
            (false, false, _) => State::Requested,
            (false, true, true) => State::Closing,
            (false, true, false) => State::Deleting,
        }
    }

    pub fn may_start(&self, times: Times) -> bool {
        let may_get_twin = self.is_for_whole_flow && times.now < self.requested_at + TWINS_WITHIN.0;
        self.abort || self.requested_at <= times.passed && !may_get_twin
    }
}

pub fn step(run: &Run, abort: bool, passed: DateTime<Utc>, finish_grace: Span) -> Step {
    match (run.completed_at, run.expected) {
        _ if abort => Step::Close,
        (Some(completed_at), _) if completed_at <= passed => Step::Close,
        (Some(_), _) => Step::Wait(Wait::Backlog),
        (None, Some(_)) => Step::Wait(Wait::Completion),
        (None, None) if run.active_at <= finish_grace.before(passed) => Step::CompleteAndClose,
        (None, None) => Step::Wait(Wait::Quiet),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Expected, RunName};

    fn at(seconds: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(1000 + seconds, 0).unwrap()
    }

    #[test]
    fn a_run_is_closed_only_once_nothing_more_can_come_for_it() {
        let open = Run::new(RunName::new("f", "r"), at(0));
        let with_total = Run { expected: Some(Expected::default()), ..open.clone() };
        let completed = Run { completed_at: Some(at(5)), ..with_total.clone() };
        for (run, abort, passed, wanted) in [
            (&with_total, true, 0, Step::Close),
            (&with_total, false, 999, Step::Wait(Wait::Completion)),
            (&completed, false, 4, Step::Wait(Wait::Backlog)),
            (&completed, false, 5, Step::Close),
            (&open, false, 29, Step::Wait(Wait::Quiet)),
            (&open, false, 30, Step::CompleteAndClose),
        ] {
            assert_eq!(step(run, abort, at(passed), Span::seconds(30)), wanted);
        }
    }

    #[test]
    fn a_request_starts_behind_its_backlog_unless_it_aborts() {
        for (abort, is_for_whole_flow, now, passed, wanted) in [
            (true, true, 0, -9, true),
            (false, false, 9, -1, false),
            (false, false, 0, 0, true),
            (false, true, 0, 0, false),
            (false, true, 1, 0, true),
        ] {
            let request = Request {
                abort,
                is_for_whole_flow,
                requested_at: at(0),
                is_started: false,
                is_finished: false,
            };
            assert_eq!(request.may_start(Times { now: at(now), passed: at(passed) }), wanted);
        }
    }
}
