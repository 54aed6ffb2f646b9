//! The flags of a command that cannot be undone.

use anyhow::Result;
use clap::Args;

use super::output::ask;

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// `change` takes whether it is a dry run. The question is made from what a dry run finds.
    pub async fn make<T>(
        self,
        change: impl AsyncFn(bool) -> crate::ops::Result<T>,
        question: impl FnOnce(&T) -> String,
    ) -> Result<T> {
        if !self.dry_run && !self.yes {
            ask(question(&change(true).await?))?;
        }
        Ok(change(self.dry_run).await?)
    }

    pub fn verb(self, if_dry_run: &'static str, if_done: &'static str) -> &'static str {
        if self.dry_run { if_dry_run } else { if_done }
    }
}
