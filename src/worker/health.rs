//! What keeps this worker from being ready.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::fault::Fault;
use crate::telemetry;

/// Each task's present problem. A problem is logged when it begins or changes, not on every retry.
pub struct Health(Mutex<BTreeMap<String, Problem>>);

#[derive(PartialEq)]
struct Problem {
    text: String,
    is_fault: bool,
}

/// The problem that a worker is born with.
pub const STARTUP: &str = "startup";

impl Health {
    pub fn starting() -> Self {
        let health = Self(Mutex::default());
        health.hold(STARTUP, "starting");
        health
    }

    fn by_task(&self) -> MutexGuard<'_, BTreeMap<String, Problem>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Not ready, though nothing is wrong.
    pub fn hold(&self, task: &str, why: &str) {
        self.by_task().insert(task.to_owned(), Problem { text: why.to_owned(), is_fault: false });
    }

    pub fn report(&self, task: &str, fault: &Fault) {
        let text = fault.to_string();
        let before =
            self.by_task().insert(task.to_owned(), Problem { text: text.clone(), is_fault: true });
        if before.is_none_or(|before| before.text != text) {
            telemetry::task_failed(task, fault);
        }
    }

    pub fn clear(&self, task: &str) {
        let mut by_task = self.by_task();
        if let Some(problem) = by_task.remove(task) {
            telemetry::task_working(task, problem.is_fault, by_task.is_empty());
        }
    }

    /// A line for each problem. None means ready.
    pub fn problems(&self) -> Vec<String> {
        self.lines(|_| true)
    }

    /// The same, without starting and draining.
    pub fn faults(&self) -> Vec<String> {
        self.lines(|problem| problem.is_fault)
    }

    fn lines(&self, keep: impl Fn(&Problem) -> bool) -> Vec<String> {
        let by_task = self.by_task();
        let kept = by_task.iter().filter(|(_, problem)| keep(problem));
        kept.map(|(task, problem)| format!("{task}: {}", problem.text)).collect()
    }
}
