//! Publishes messages and waits for the broker's answers, noting any sign of trouble.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};

use super::Sender;
use crate::broker::{Confirm, Outgoing, Route};
use crate::fault::Result;
use crate::ledger::lanes::Trouble;

/// A confirm that takes longer, while the broker answers other calls, may be waiting for a queue
/// that has no leader. The channel would then take that message with it if it died.
const SLOW_CONFIRM: Duration = Duration::from_secs(1);

impl Sender<'_> {
    /// Each message has its route and its batch's name. Returns a confirm for each.
    pub(super) async fn publish(
        &mut self,
        messages: Vec<(Route, &str, Outgoing<'_>)>,
    ) -> Result<Vec<Confirm>> {
        let Self { outlet, progress, worker, refused_at, handed, .. } = self;
        let mut confirms = Vec::with_capacity(messages.len());
        let mut answers = std::pin::pin!(outlet.send(messages.into_iter()).peekable());
        // The broker works on this round while the last one is recorded.
        answers.as_mut().peek().now_or_never();
        let mut saved = progress.save().await;
        loop {
            let is_slow = async {
                loop {
                    tokio::time::sleep(SLOW_CONFIRM).await;
                    let ping = async { worker.backend.inspector.get().await?.ping().await };
                    if !outlet.link().is_blocked() && ping.await.is_ok() {
                        // If this process was frozen, its answers have had a moment to arrive.
                        return tokio::time::sleep(SLOW_CONFIRM / 10).await;
                    }
                }
            };
            let answer = tokio::select! {
                biased;
                answer = answers.next() => answer,
                () = is_slow => {
                    handed.set_stuck(true);
                    progress.note(Trouble::SlowConfirm);
                    saved = progress.save().await;
                    continue;
                }
            };
            let Some(confirm) = answer.transpose()? else { break };
            if confirm == Confirm::Refused {
                progress.note(Trouble::Refused);
                *refused_at = Instant::now();
            }
            confirms.push(confirm);
        }
        progress.clear(Trouble::SlowConfirm);
        saved.map(|()| confirms)
    }
}
