//! One budget for the deliveries that a process has in memory, from their first byte until they are sent on.
//!
//! A connection stops reading before the body of a delivery that does not fit. The rest of the
//! backlog then waits in the broker.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;

/// For all connections together. Storing a message and sending it make up to four more copies.
const SHARED_BYTES: usize = 24 << 20;
/// One connection takes no more, so that it leaves some to the others.
const CONNECTION_BYTES: usize = 16 << 20;
/// Each connection has this much to itself, so small messages never wait behind another lane's large ones.
const OWN_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SHARED_BYTES)))
    }
}

/// One connection's part of the budget.
pub struct Account(Mutex<State>);

struct State {
    budget: PollSemaphore,
    borrowed: Option<OwnedSemaphorePermit>,
    is_limited: bool,
    /// The size of each delivery that has begun to arrive and has not been taken.
    untaken: VecDeque<usize>,
    /// The bytes of those, and of taken ones that are still in use.
    held: usize,
    /// As much of `held` as the budget has made room for.
    cleared: usize,
    paused_reader: Option<Waker>,
}

/// Deliveries that have been taken. Dropping it gives their bytes back.
pub struct Charge {
    account: Arc<Account>,
    pub bytes: usize,
}

impl State {
    fn borrowed(&self) -> usize {
        self.borrowed.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    fn resume_reader(&mut self) {
        if let Some(reader) = self.paused_reader.take() {
            reader.wake();
        }
    }
}

/// A delivery that is larger than the whole budget takes all of it.
fn to_borrow(bytes: usize) -> usize {
    bytes.saturating_sub(OWN_BYTES).min(SHARED_BYTES)
}

impl Account {
    pub fn new(budget: &Budget) -> Self {
        Self(Mutex::new(State {
            budget: PollSemaphore::new(budget.0.clone()),
            borrowed: None,
            is_limited: false,
            untaken: VecDeque::new(),
            held: 0,
            cleared: 0,
            paused_reader: None,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on each delivery counts.
    pub fn limit(&self) {
        self.state().is_limited = true;
    }

    /// For a connection that is closing: nothing more counts, and it waits for no room.
    pub fn lift_limit(&self) {
        let mut state = self.state();
        state.is_limited = false;
        // A clone is not in line for permits.
        state.budget = state.budget.clone();
        state.resume_reader();
    }

    pub(super) fn add_delivery(&self, size: usize) {
        let mut state = self.state();
        if state.is_limited {
            state.untaken.push_back(size);
            state.held += size;
        }
    }

    /// The newest delivery may be incomplete, and the others end without further reading. So
    /// whatever a connection holds while it waits here comes back to the budget by itself.
    pub(super) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if !state.is_limited || state.cleared == state.held {
            return Poll::Ready(());
        }
        state.paused_reader = Some(cx.waker().clone());
        if state.cleared > 0 && state.held > CONNECTION_BYTES {
            return Poll::Pending;
        }
        let more = to_borrow(state.held).saturating_sub(state.borrowed());
        if more > 0
            && let Some(permit) = ready!(state.budget.poll_acquire_many(cx, more as u32))
        {
            match &mut state.borrowed {
                Some(borrowed) => borrowed.merge(permit),
                none => *none = Some(permit),
            }
        }
        (state.cleared, state.paused_reader) = (state.held, None);
        Poll::Ready(())
    }
}

impl Charge {
    pub fn new(account: &Arc<Account>) -> Self {
        Self { account: account.clone(), bytes: 0 }
    }

    /// Adds the oldest delivery that has not been taken.
    pub fn take_delivery(&mut self) {
        self.bytes += self.account.state().untaken.pop_front().unwrap_or(0);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes == 0 {
            return;
        }
        let mut state = self.account.state();
        state.held -= self.bytes;
        state.cleared = state.cleared.saturating_sub(self.bytes);
        let spare = state.borrowed().saturating_sub(to_borrow(state.cleared));
        drop(state.borrowed.as_mut().and_then(|borrowed| borrowed.split(spare)));
        // It needs another amount now, so it leaves the line and asks anew.
        state.budget = state.budget.clone();
        state.resume_reader();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_room(account: &Account) -> bool {
        account.poll_room(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn limited(budget: &Budget) -> Arc<Account> {
        let account = Arc::new(Account::new(budget));
        account.limit();
        account
    }

    fn finish_oldest(account: &Arc<Account>) {
        Charge::new(account).take_delivery();
    }

    #[test]
    fn large_deliveries_take_turns_and_small_ones_pass_them() {
        let budget = Budget::default();
        let [first, second, small] = [(); 3].map(|()| limited(&budget));
        for (account, size) in [(&first, 16 << 20), (&second, 100 << 20), (&small, 1000)] {
            account.add_delivery(size);
        }
        assert_eq!([&first, &second, &small].map(|account| has_room(account)), [true, false, true]);

        first.add_delivery(16 << 20);
        finish_oldest(&first);
        assert_eq!([&first, &second].map(|account| has_room(account)), [false, true]);
        finish_oldest(&second);
        assert!(has_room(&first));
        finish_oldest(&first);
        assert_eq!(budget.0.available_permits(), SHARED_BYTES);
    }

    #[test]
    fn any_order_of_arrivals_gets_through_within_the_budget() {
        let (mut rng, budget) = (fastrand::Rng::with_seed(1), Budget::default());
        let accounts = [(); 8].map(|()| limited(&budget));
        let (mut complete, mut finished) = ([0; 8], 0);
        for _ in 0..20_000 {
            let index = rng.usize(..8);
            let account = &accounts[index];
            if rng.bool() && complete[index] > 0 {
                finish_oldest(account);
                (complete[index], finished) = (complete[index] - 1, finished + 1);
            } else if has_room(account) {
                complete[index] = account.state().untaken.len();
                account.add_delivery(1 << rng.usize(8..25));
            }
            let cleared: usize = accounts.iter().map(|account| account.state().cleared).sum();
            assert!(cleared <= SHARED_BYTES + 8 * OWN_BYTES);
        }
        assert!(finished > 1000, "{finished}");
    }
}
