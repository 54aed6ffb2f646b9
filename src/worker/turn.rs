//! Lets two batches overlap, yet take effect in the order that they came.
//!
//! A batch may claim once the one before it has claimed, and may count once that one has
//! committed. So PostgreSQL works on one batch while the broker confirms the other.

use tokio::sync::watch;

use crate::fault::{Fault, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Claiming,
    Claimed,
    /// It has rolled back, and will claim again.
    Retrying,
    Done,
}

/// A batch's place in line. The default has no batch before it.
#[derive(Default)]
pub struct Turn {
    own: watch::Sender<Stage>,
    before: Option<watch::Receiver<Stage>>,
}

/// The end of the line.
#[derive(Default)]
pub struct Line(Option<watch::Receiver<Stage>>);

impl Line {
    /// Waits until a new batch could claim. Deliveries gather meanwhile, so batches grow with load.
    pub async fn is_free(&self) {
        wait(&self.0, |stage| matches!(stage, Stage::Claimed | Stage::Done)).await;
    }

    pub fn join(&mut self) -> Turn {
        let (own, watcher) = watch::channel(Stage::Claiming);
        Turn { own, before: self.0.replace(watcher) }
    }
}

impl Turn {
    pub fn claimed(&self) {
        self.own.send_if_modified(|stage| {
            let is_first_try = *stage == Stage::Claiming;
            *stage = if is_first_try { Stage::Claimed } else { *stage };
            is_first_try
        });
    }

    /// Fails if the batch before has rolled back: its retry may need rows that this one holds.
    pub async fn to_count(&self) -> Result<()> {
        match wait(&self.before, |stage| matches!(stage, Stage::Retrying | Stage::Done)).await {
            Stage::Done => Ok(()),
            _ => Err(Fault::Raced),
        }
    }

    /// Tells the next batch to step back, and waits for the one before to end.
    pub async fn to_retry(&self) {
        self.own.send_replace(Stage::Retrying);
        wait(&self.before, |stage| stage == Stage::Done).await;
    }

    pub fn done(&self) {
        self.own.send_replace(Stage::Done);
    }
}

/// A batch that gave up ends its session, so whoever waits for it is dropped.
async fn wait(batch: &Option<watch::Receiver<Stage>>, until: impl Fn(Stage) -> bool) -> Stage {
    let Some(mut batch) = batch.clone() else { return Stage::Done };
    let reached = batch.wait_for(|stage| until(*stage)).await.map(|stage| *stage);
    match reached {
        Ok(stage) => stage,
        Err(_) => std::future::pending().await,
    }
}
