//! Waits for the broker's answers, noting any sign of trouble.

use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::Sender;
use crate::broker::Confirm;
use crate::fault::Result;
use crate::ledger::lanes::Trouble;

/// A confirm that takes longer, while the broker answers other calls, may be waiting for a queue
/// that has no leader. The channel would then take that message with it if it died.
const SLOW_CONFIRM: Duration = Duration::from_secs(1);

/// The answers to some messages that were published together, as far as they have come.
pub(super) struct Answers {
    pub confirms: Vec<Confirm>,
    expected: usize,
    /// When the last answer came, or these became the next to be answered.
    pub waiting_since: Instant,
}

impl Answers {
    pub fn expect(expected: usize) -> Self {
        Self { confirms: Vec::with_capacity(expected), expected, waiting_since: Instant::now() }
    }

    pub fn are_whole(&self) -> bool {
        self.confirms.len() == self.expected
    }
}

impl Sender<'_> {
    /// Waits for the rest of the oldest answers. With `or_for_batches`, it also returns when the
    /// intakes hand over more.
    ///
    /// A failure of PostgreSQL is put aside, since every answer must be read first.
    pub(super) async fn await_answers(
        &mut self,
        answers: &mut Answers,
        or_for_batches: bool,
    ) -> Result<()> {
        // The broker works on what was just published while the round before it is recorded.
        self.take_ready_answers(answers)?;
        self.save_progress().await;
        while !answers.are_whole() {
            let (link, inspector) = (self.outlet.link(), &self.worker.backend.inspector);
            let is_slow = async {
                tokio::time::sleep_until((answers.waiting_since + SLOW_CONFIRM).into()).await;
                let ping = async || inspector.get().await?.ping().await;
                while link.is_blocked() || ping().await.is_err() {
                    tokio::time::sleep(SLOW_CONFIRM).await;
                }
                // If this process was frozen, its answers have had a moment to arrive.
                tokio::time::sleep(SLOW_CONFIRM / 10).await;
            };
            tokio::select! {
                biased;
                confirm = self.outlet.next_confirm() => {
                    self.take_answer(answers, confirm?);
                    self.take_ready_answers(answers)?;
                }
                () = is_slow => {
                    self.handed.set_stuck(true);
                    self.progress.note(Trouble::SlowConfirm);
                    self.save_progress().await;
                    answers.waiting_since = Instant::now();
                }
                () = self.handed.receive(), if or_for_batches => break,
            }
        }
        Ok(())
    }

    fn take_ready_answers(&mut self, answers: &mut Answers) -> Result<()> {
        while !answers.are_whole()
            && let Some(confirm) = self.outlet.next_confirm().now_or_never()
        {
            self.take_answer(answers, confirm?);
        }
        Ok(())
    }

    fn take_answer(&mut self, answers: &mut Answers, confirm: Confirm) {
        answers.waiting_since = Instant::now();
        if confirm == Confirm::Refused {
            self.progress.note(Trouble::Refused);
            self.refused_at = Instant::now();
        }
        answers.confirms.push(confirm);
    }

    async fn save_progress(&mut self) {
        self.fault_put_aside = self.progress.save().await.err().or(self.fault_put_aside.take());
    }

    /// To be called once every message has its answer.
    pub(super) fn all_answered(&mut self) -> Result<()> {
        self.progress.clear(Trouble::SlowConfirm);
        self.fault_put_aside.take().map_or(Ok(()), Err)
    }
}
