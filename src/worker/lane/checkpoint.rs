//! How far an owner has got, and how much of that is on record.

use crate::backend::{Backend, bounded};
use crate::fault::{Fault, Result};
use crate::ledger::Tx;
use crate::ledger::lanes::{Checkpoint, Ownership, Trouble};
use crate::retry::Backoff;
use crate::telemetry;

pub struct Progress<'a> {
    backend: &'a Backend,
    ownership: &'a Ownership,
    pub now: Checkpoint,
    saved: Checkpoint,
}

impl<'a> Progress<'a> {
    pub fn new(backend: &'a Backend, ownership: &'a Ownership, saved: Checkpoint) -> Self {
        Self { backend, ownership, now: saved.clone(), saved }
    }

    /// Notes trouble. A refusal outlasts a term, so only an old broker goes before it.
    pub fn note(&mut self, trouble: Trouble) {
        if !matches!(self.now.trouble, Some(Trouble::OldBroker | Trouble::Refused)) {
            self.now.trouble = Some(trouble);
        }
    }

    pub fn clear(&mut self, trouble: Trouble) {
        self.now.trouble.take_if(|noted| *noted == trouble);
    }

    pub fn has_unsaved_trouble(&self) -> bool {
        self.now.trouble.is_some() && self.saved.trouble.is_none()
    }

    pub async fn save(&mut self) -> Result<()> {
        if self.now == self.saved {
            return Ok(());
        }
        bounded(async { self.commit(self.backend.ledger.write_batch().await?).await }).await
    }

    /// Commits a transaction of the sender's, with the checkpoint. It fails if the lane is lost.
    pub async fn commit(&mut self, tx: Tx) -> Result<()> {
        self.commit_through(tx, self.now.sent).await
    }

    /// The same for a transaction that disposes of the batches up to `sent`.
    pub async fn commit_through(&mut self, mut tx: Tx, sent: i64) -> Result<()> {
        let checkpoint = Checkpoint { sent, ..self.now.clone() };
        tx.lanes().save_checkpoint(self.ownership, &checkpoint).await?;
        tx.commit().await?;
        (self.now.sent, self.saved) = (sent, checkpoint);
        Ok(())
    }

    /// Records the end of the term. Trouble that is not yet on record is never given up on.
    pub async fn end(&self, is_clean: bool) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            match bounded(self.try_to_end(is_clean)).await {
                Err(_) if self.has_unsaved_trouble() => backoff.pause().await,
                result => return result,
            }
        }
    }

    async fn try_to_end(&self, is_clean: bool) -> Result<()> {
        let Ownership { lane, term } = self.ownership;
        let mut tx = self.backend.ledger.write().await?;
        match tx.lanes().save_checkpoint(self.ownership, &self.now).await {
            Ok(()) => tx.lanes().leave(self.ownership, is_clean).await?,
            // A successor was quicker, and may have trusted this term's receipts.
            Err(Fault::LaneLost) if self.has_unsaved_trouble() => {
                telemetry::resending(
                    lane,
                    tx.outbox().resend_receipted(lane, Some(*term), None).await?,
                );
            }
            Err(Fault::LaneLost) => {}
            Err(fault) => return Err(fault),
        }
        tx.commit().await?;
        self.backend.outbox_written.notify_one();
        Ok(())
    }
}
