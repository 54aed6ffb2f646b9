//! The batches that the intakes hand to the sender, which spares it reading them back.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use crate::broker::Charge;
use crate::ledger::outbox::Batch;

/// Admitted transactions that may wait for the sender. Beyond that the backlog stays in the input.
const AHEAD_OF_SENDER: usize = 1;

/// A round stops growing at either. A fault of the broker can repeat about three rounds.
const ROUND_MESSAGES: i32 = 600;
pub const ROUND_BYTES: usize = 4 << 20;

/// One transaction's batches, with their share of the worker's memory.
pub type Admitted = (Vec<Batch>, Arc<Charge>);

/// The intakes' end.
pub struct ToSender {
    channel: mpsc::Sender<Admitted>,
    is_stuck: watch::Receiver<bool>,
}

/// The sender's end.
pub struct Handed {
    channel: mpsc::Receiver<Admitted>,
    is_stuck: watch::Sender<bool>,
    /// In order. There may be gaps, which other processes wrote.
    pub ready: VecDeque<Batch>,
    /// Each is held until the batch at this position has been sent.
    charges: VecDeque<(i64, Arc<Charge>)>,
}

pub fn hand_off() -> (ToSender, Handed) {
    let ((sending, receiving), (is_stuck, watched)) =
        (mpsc::channel(AHEAD_OF_SENDER), watch::channel(false));
    let handed =
        Handed { channel: receiving, is_stuck, ready: VecDeque::new(), charges: VecDeque::new() };
    (ToSender { channel: sending, is_stuck: watched }, handed)
}

impl ToSender {
    /// Waits for room. `None` if the sender has ended.
    pub async fn reserve(&self) -> Option<mpsc::Permit<'_, Admitted>> {
        self.is_stuck.clone().wait_for(|is_stuck| !is_stuck).await.ok()?;
        self.channel.reserve().await.ok()
    }
}

impl Handed {
    pub fn have_intakes_stopped(&self) -> bool {
        self.channel.is_closed()
    }

    /// Returns when there is more in `ready`, or the intakes have stopped.
    pub async fn receive(&mut self) {
        if let Some(admitted) = self.channel.recv().await {
            self.keep(admitted);
        }
    }

    /// Whether waiting in [`receive`](Self::receive) could bring the next batch.
    pub fn may_receive_more(&self) -> bool {
        self.ready.is_empty() && !self.have_intakes_stopped()
    }

    /// The batch that follows a position, if it is in memory.
    pub fn next_after(&mut self, position: i64) -> Option<&Batch> {
        loop {
            self.ready.retain(|batch| batch.position > position);
            if !self.ready.is_empty() || !self.try_receive() {
                return self.ready.front().filter(|next| next.position == position + 1);
            }
        }
    }

    /// The batches that follow a position without a gap: either messages or events.
    pub fn take_round(&mut self, mut position: i64) -> Vec<Batch> {
        let (mut round, mut messages, mut bytes) = (Vec::<Batch>::new(), 0, 0);
        while messages < ROUND_MESSAGES
            && bytes < ROUND_BYTES
            && let Some(next) = self.next_after(position)
            && round.first().is_none_or(|first| first.is_events == next.is_events)
        {
            position = next.position;
            messages += next.count;
            bytes += next.messages.len();
            round.extend(self.ready.pop_front());
        }
        round
    }

    /// False if nothing is waiting.
    fn try_receive(&mut self) -> bool {
        self.channel.try_recv().map(|admitted| self.keep(admitted)).is_ok()
    }

    fn keep(&mut self, (batches, charge): Admitted) {
        self.charges.extend(batches.last().map(|last| (last.position, charge)));
        self.ready.extend(batches);
    }

    pub fn release_through(&mut self, sent: i64) {
        self.charges.retain(|(position, _)| *position > sent);
    }

    /// A sender that is stuck stops the intakes, and gives its memory to other lanes. It reads its batches back later.
    pub fn set_stuck(&mut self, is_stuck: bool) {
        self.is_stuck
            .send_if_modified(|was_stuck| std::mem::replace(was_stuck, is_stuck) != is_stuck);
        if is_stuck {
            while self.try_receive() {}
            self.ready.clear();
            self.charges.clear();
        }
    }
}
