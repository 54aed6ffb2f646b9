//! What the socket has seen that lapin does not tell.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::broker::Version;

/// Bytes of deliveries that may wait on one connection. Beyond that they wait in the broker.
const UNREAD_BUDGET: usize = 8 << 20;

/// Shared between a link and its socket.
#[derive(Default)]
pub struct Observed(Mutex<State>);

#[derive(Default)]
struct State {
    version: Version,
    closed_by_broker: bool,
    is_limited: bool,
    /// The size of each delivery that has begun to arrive and has not been taken.
    unread: VecDeque<usize>,
    unread_bytes: usize,
    paused_reader: Option<Waker>,
}

impl State {
    /// The newest delivery may be incomplete, so reading never stops while it is the only one.
    fn is_full(&self) -> bool {
        self.is_limited && self.unread_bytes > UNREAD_BUDGET && self.unread.len() > 1
    }

    fn resume_reader(&mut self) {
        if !self.is_full()
            && let Some(reader) = self.paused_reader.take()
        {
            reader.wake();
        }
    }
}

impl Observed {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn version(&self) -> Version {
        self.state().version.clone()
    }

    pub(super) fn set_version(&self, version: Version) {
        self.state().version = version;
    }

    pub fn was_closed_by_broker(&self) -> bool {
        self.state().closed_by_broker
    }

    pub(super) fn set_closed_by_broker(&self) {
        self.state().closed_by_broker = true;
    }

    /// From now on each delivery counts against the budget until it is taken.
    pub fn limit_unread_deliveries(&self) {
        self.state().is_limited = true;
    }

    /// Lifts the budget.
    pub fn read_on(&self) {
        let mut state = self.state();
        state.is_limited = false;
        state.resume_reader();
    }

    pub(super) fn add_delivery(&self, size: usize) {
        let mut state = self.state();
        if state.is_limited {
            state.unread.push_back(size);
            state.unread_bytes += size;
        }
    }

    /// Takes the oldest delivery off the budget, and returns its size.
    pub fn take_delivery(&self) -> usize {
        let mut state = self.state();
        let size = state.unread.pop_front().unwrap_or(0);
        state.unread_bytes -= size;
        state.resume_reader();
        size
    }

    pub(super) fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if state.is_full() {
            state.paused_reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }
}
