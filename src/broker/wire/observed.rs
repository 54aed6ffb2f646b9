//! What the socket has seen that lapin does not tell.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{Account, Budget};
use crate::broker::Version;

/// Shared between a link and its socket.
pub struct Observed {
    pub(super) version: OnceLock<Version>,
    pub(super) closed_by_broker: AtomicBool,
    pub account: Arc<Account>,
}

impl Observed {
    pub fn new(budget: &Budget) -> Self {
        Self {
            version: OnceLock::new(),
            closed_by_broker: false.into(),
            account: Account::new(budget).into(),
        }
    }

    pub fn version(&self) -> Version {
        self.version.get().cloned().unwrap_or_default()
    }

    pub fn was_closed_by_broker(&self) -> bool {
        self.closed_by_broker.load(Relaxed)
    }
}
