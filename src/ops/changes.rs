//! Replays and discards that go on by themselves, and keep their progress in PostgreSQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{
    Fate, FateGroup, LetterFilter, NotFound, Ops, Replay, Result, Selection, commit_unless, persist,
};
use crate::ledger::changes::{Action, Change, WhichChange};

const REPORT_EVERY: Duration = Duration::from_millis(500);

/// A change that has been started.
pub(crate) struct Started {
    pub id: i64,
    /// Dropping it does not stop the change.
    pub fates: tokio::task::JoinHandle<Result<Vec<Fate>>>,
}

impl Ops {
    /// A discard uses only the `dry_run` of `how`.
    pub(crate) async fn start_change(
        self: &Arc<Self>,
        action: Action,
        filter: &LetterFilter,
        selection: Selection,
        how: Replay,
    ) -> Result<Started> {
        let letter = filter.ids.first().copied().filter(|_| filter.ids.len() == 1);
        let run = (filter.flow.as_deref(), filter.run.as_deref());
        let mut tx = self.write().await?;
        let id = tx.changes().add(action, selection.count(), letter, run).await?;
        commit_unless(how.dry_run, tx).await?;
        let ops = self.clone();
        let fates = tokio::spawn(async move { ops.carry_out(id, action, &selection, &how).await });
        Ok(Started { id, fates })
    }

    async fn carry_out(
        &self,
        id: i64,
        action: Action,
        selection: &Selection,
        how: &Replay,
    ) -> Result<Vec<Fate>> {
        let done = AtomicUsize::new(0);
        let progress = |letters| _ = done.fetch_add(letters, Relaxed);
        let change = async {
            match action {
                Action::Replay => self.replay(selection, how, progress).await,
                Action::Discard => self.discard(selection, how.dry_run, progress).await,
            }
        };
        let report = async {
            loop {
                tokio::time::sleep(REPORT_EVERY).await;
                // Without these reports, the page says that the change has stopped.
                let _ = self.save_change(id, done.load(Relaxed), None, None).await;
            }
        };
        let fates = tokio::select! { fates = change => fates, never = report => never };
        let (outcomes, error) = match &fates {
            Ok(fates) => (Some(Fate::grouped(fates)), None),
            Err(error) => (None, Some(error.to_string())),
        };
        self.save_change(id, done.load(Relaxed), outcomes.as_deref(), error.as_deref()).await?;
        fates
    }

    async fn save_change(
        &self,
        id: i64,
        done: usize,
        outcomes: Option<&[FateGroup]>,
        error: Option<&str>,
    ) -> Result<()> {
        let save = || async {
            let mut tx = self.write().await?;
            tx.changes().save(id, done, outcomes, error).await?;
            tx.commit().await
        };
        persist(save).await
    }

    pub(crate) async fn changes(&self, which: WhichChange) -> Result<Vec<Change>> {
        Ok(self.read().await?.changes().list(which).await?)
    }

    pub(crate) async fn change(&self, id: i64) -> Result<Change> {
        let change = self.changes(WhichChange::Id(id)).await?.pop();
        change.ok_or_else(|| NotFound(format!("there is no change {id}; each is kept for a day")))
    }
}
