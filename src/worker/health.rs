//! What keeps this worker from being ready.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::fault::Fault;
use crate::telemetry;

/// Each task's present trouble. A trouble is logged when it begins or changes, not on every retry.
pub struct Health(Mutex<BTreeMap<&'static str, Trouble>>);

#[derive(PartialEq)]
struct Trouble {
    text: String,
    is_fault: bool,
}

/// The trouble that a worker is born with.
pub const STARTUP: &str = "startup";

impl Health {
    pub fn starting() -> Self {
        let health = Self(Mutex::default());
        health.hold(STARTUP, "starting");
        health
    }

    fn troubles(&self) -> MutexGuard<'_, BTreeMap<&'static str, Trouble>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Not ready, though nothing is wrong.
    pub fn hold(&self, task: &'static str, why: &str) {
        self.troubles().insert(task, Trouble { text: why.to_owned(), is_fault: false });
    }

    pub fn report(&self, task: &'static str, fault: &Fault) {
        let text = fault.to_string();
        let before = self.troubles().insert(task, Trouble { text: text.clone(), is_fault: true });
        if before.is_none_or(|before| before.text != text) {
            telemetry::task_failed(task, fault);
        }
    }

    pub fn clear(&self, task: &'static str) {
        let mut troubles = self.troubles();
        if let Some(trouble) = troubles.remove(task) {
            telemetry::task_working(task, trouble.is_fault, troubles.is_empty());
        }
    }

    /// A line for each trouble. None means ready.
    pub fn problems(&self) -> Vec<String> {
        self.troubles().iter().map(|(task, trouble)| format!("{task}: {}", trouble.text)).collect()
    }
}
