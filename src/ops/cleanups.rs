//! The list of cleanups, and what each pending one waits for.

use super::{Cleanup, Listed, Ops, Result, RunView, Window};
use crate::ledger::{Read, Tx};
use crate::rules::Run;
use crate::rules::cleanup::{State, Step, Wait, step};

impl Ops {
    /// Newest first, pending ones included.
    pub async fn cleanups(&self, window: Window) -> Result<Listed<Cleanup>> {
        self.explained_cleanups(&mut self.read().await?, window).await
    }

    pub(super) async fn explained_cleanups(
        &self,
        tx: &mut Tx<Read>,
        window: Window,
    ) -> Result<Listed<Cleanup>> {
        let mut listed = tx.cleanups().list(None, window).await?;
        let ids: Vec<_> = listed.rows.iter().map(|cleanup| cleanup.id).collect();
        let (pending, passed) = (tx.cleanups().pending(&ids).await?, tx.ticks().passed().await?);
        let runs =
            tx.runs().load(&Vec::from_iter(pending.iter().filter_map(|one| one.open_run))).await?;
        let grace = self.config().flows.finish_grace;
        for one in pending {
            let run = one.open_run.and_then(|key| runs.get(key));
            let words = match (one.request.state(run.is_some()), run) {
                (State::Requested, _) => "the messages that were published before it".to_owned(),
                (State::Closing, Some(run)) => {
                    self.words_for(run, step(run, one.request.abort, passed, grace))
                }
                _ => "its rows and keys to be deleted".to_owned(),
            };
            if let Ok(index) = ids.binary_search_by(|id| one.id.cmp(id)) {
                listed.rows[index].waits_for = Some(words);
            }
        }
        Ok(listed)
    }

    fn words_for(&self, run: &Run, step: Step) -> String {
        let name = &run.name;
        match step {
            Step::Wait(Wait::Completion) => {
                format!(
                    "run {name} to complete: {}",
                    RunView::from(run.clone()).blockers().join("; ")
                )
            }
            Step::Wait(Wait::Backlog) => {
                format!("the messages that were published before run {name} completed")
            }
            Step::Wait(Wait::Quiet) => {
                let grace = String::from(self.config().flows.finish_grace);
                format!("run {name}, which has no total, to be quiet for {grace}")
            }
            Step::Close | Step::CompleteAndClose => format!("a worker to close run {name}"),
        }
    }
}
