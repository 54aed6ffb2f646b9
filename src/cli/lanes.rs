//! `lanes`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::output::{Output, Row, optional};
use super::{Consent, Exit};
use crate::ops::{LaneView, Ops};

#[derive(Args)]
pub struct Lanes {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Delete the queues and exchanges of an empty lane that has left the settings
    Remove {
        lane: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Lanes {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        let Some(Action::Remove { lane, consent }) = self.action else {
            return out.list(&ops.lanes().await?, "");
        };
        let remove = async |dry_run| ops.remove_lane(&lane, dry_run).await;
        consent.make(remove, |()| format!("Remove lane {lane}, with its exchanges?")).await?;
        let verb = consent.verb("Would remove", "Removed");
        out.result(&json!({ "lane": lane }), format_args!("{verb} lane {lane}."))
    }
}

impl Row for LaneView {
    const COLUMNS: &[&str] =
        &["lane", "partition", "kind", "owner", "backlog", "outbox", "a second", ""];

    fn cells(&self) -> Vec<String> {
        vec![
            self.lane.clone(),
            optional(&self.partition),
            self.kind.as_str().to_owned(),
            optional(&self.owner),
            self.backlog.to_string(),
            self.outbox.to_string(),
            format!("{:.1}", self.per_second),
            optional(&self.remark()),
        ]
    }
}
