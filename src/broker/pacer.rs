//! Feeds a channel only as fast as the broker reads from it.
//!
//! Given thousands of messages at once, the broker keeps hundreds in each process's mailbox, and copies
//! them again with every garbage collection. So a cheap call follows each group of messages, and only
//! a few such calls may be unanswered. The broker answers one as soon as it has routed what came
//! before it. Pacing by confirms instead would mean waiting for its disk.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Confirm;
use crate::fault::{Result, Server};

const GROUP: usize = 40;
/// A quick broker routes a message in 20 µs.
const GROUP_TIME: Duration = Duration::from_micros(20 * GROUP as u64);

/// It queues its frames when it is first polled.
pub(super) type Publish = BoxFuture<'static, Result<Confirm>>;

/// Each is made only when its turn comes.
type Publishes = Box<dyn Iterator<Item = Publish> + Send>;

/// Starts publishes in order, on a task of its own, so that they go on while the lane is busy.
pub(super) struct Pacer {
    to_start: mpsc::UnboundedSender<Publishes>,
    started: mpsc::UnboundedReceiver<Publish>,
    /// The first that has been started and has not given its answer.
    oldest: Option<Publish>,
    _task: AbortOnDropHandle<()>,
}

impl Pacer {
    /// `call` makes a round trip on the channel that the publishes use.
    pub fn new(call: impl Fn() -> BoxFuture<'static, ()> + Send + 'static) -> Self {
        let (to_start, waiting) = mpsc::unbounded_channel();
        let (to_answer, started) = mpsc::unbounded_channel();
        let task = AbortOnDropHandle::new(tokio::spawn(pace(call, waiting, to_answer)));
        Self { to_start, started, oldest: None, _task: task }
    }

    pub fn push(&self, publishes: impl Iterator<Item = Publish> + Send + 'static) {
        // If the task has ended, `next_confirm` says so.
        let _ = self.to_start.send(Box::new(publishes));
    }

    /// The answer to the oldest publish that has had none. It is safe to cancel.
    pub async fn next_confirm(&mut self) -> Result<Confirm> {
        if self.oldest.is_none() {
            self.oldest = self.started.recv().await;
        }
        let ended = || Server::RabbitMq.away("the task that publishes has ended");
        let confirm = self.oldest.as_mut().ok_or_else(ended)?.await;
        self.oldest = None;
        confirm
    }
}

async fn pace(
    call: impl Fn() -> BoxFuture<'static, ()>,
    mut waiting: mpsc::UnboundedReceiver<Publishes>,
    to_answer: mpsc::UnboundedSender<Publish>,
) {
    let asked_at = Instant::now();
    call().await;
    let (mut quickest, mut calls, mut in_group) = (asked_at.elapsed(), VecDeque::new(), 0);
    while let Some(publishes) = waiting.recv().await {
        for publish in publishes {
            let _ = to_answer.send(start(publish));
            in_group = (in_group + 1) % GROUP;
            if in_group > 0 {
                continue;
            }
            calls.push_back((Instant::now(), start(call())));
            while calls.len() >= groups_on_their_way(quickest)
                && let Some((asked_at, answer)) = calls.pop_front()
            {
                answer.await;
                quickest = quickest.min(asked_at.elapsed());
            }
        }
    }
}

/// One that the broker has just routed, and enough to keep it busy until the next arrives.
fn groups_on_their_way(round_trip: Duration) -> usize {
    2 + round_trip.div_duration_f64(GROUP_TIME) as usize
}

/// Polls a future once, and returns what is left of it.
fn start<T: Send + 'static>(mut future: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
    match (&mut future).now_or_never() {
        Some(done) => std::future::ready(done).boxed(),
        None => future,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use tokio::sync::Semaphore;

    use super::*;

    #[test]
    fn a_distant_broker_has_more_on_its_way() {
        let groups = [100, 2000, 80_000].map(Duration::from_micros).map(groups_on_their_way);
        assert_eq!(groups, [2, 4, 102]);
    }

    #[tokio::test]
    async fn publishes_wait_for_the_calls_and_are_answered_in_order() {
        const COUNT: usize = 100 * GROUP + 7;
        let answer_to = |n| if n % 3 == 0 { Confirm::Refused } else { Confirm::Taken };
        let (answers, started) = (Arc::new(Semaphore::new(1)), Arc::new(Mutex::new(Vec::new())));
        let of_broker = answers.clone();
        let mut pacer = Pacer::new(move || {
            of_broker.clone().acquire_owned().map(|answer| answer.unwrap().forget()).boxed()
        });
        for n in 0..COUNT {
            let started = started.clone();
            let publish = async move {
                started.lock().unwrap().push(n);
                if n % 2 == 0 {
                    tokio::task::yield_now().await;
                }
                Ok(answer_to(n))
            };
            pacer.push(std::iter::once(publish.boxed()));
        }

        let began = Instant::now();
        assert_eq!(pacer.next_confirm().await.unwrap(), answer_to(0));
        let most = GROUP * groups_on_their_way(began.elapsed());
        for _ in 0..COUNT {
            tokio::task::yield_now().await;
        }
        assert!((2 * GROUP..=most).contains(&started.lock().unwrap().len()));

        answers.add_permits(COUNT / GROUP);
        for n in 1..COUNT {
            assert_eq!(pacer.next_confirm().await.unwrap(), answer_to(n));
        }
        assert_eq!(*started.lock().unwrap(), Vec::from_iter(0..COUNT));
    }
}
