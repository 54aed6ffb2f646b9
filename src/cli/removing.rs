//! `forget`, `erase` and `destroy`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};

use super::output::{Output, note};
use super::{Consent, Exit};
use crate::ops::{self, Destroyed, Erased, Forgotten, Ops, counted};

#[derive(Args)]
#[command(group(ArgGroup::new("where").required(true).args(["flow", "lane"])))]
pub struct Forget {
    /// The records and pages of this flow
    #[arg(long)]
    flow: Option<String>,
    /// The messages of this plain lane
    #[arg(long)]
    lane: Option<String>,
    /// Only this id, as the audit trail shows it
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Forget {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        let Self { flow, lane, id, consent } = self;
        let what = ops::Forget { flow, lane, id };
        let forget = async |dry_run| ops.forget(&what, dry_run).await;
        let found = |found: &Forgotten| format!("{what}: {}", found.in_words());
        let forgotten =
            consent.make(forget, |forgotten| format!("Forget {}?", found(forgotten))).await?;
        let verb = consent.verb("Would forget", "Forgot");
        out.result(&forgotten, format_args!("{verb} {}.", found(&forgotten)))
    }
}

#[derive(Args)]
pub struct Erase {
    /// A record, command or agent id, or the id of a plain message
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: String,
    #[command(flatten)]
    consent: Consent,
}

impl Erase {
    pub async fn run(self, ops: &Ops, out: Output) -> Result<Exit> {
        let found = |found: &Erased| {
            listed(&[
                (found.audit_rows, "audit row"),
                (found.commands, "command"),
                (found.remembered, "remembered id"),
                (found.dead_letters, "dead letter"),
                (found.other_messages, "other message"),
            ])
        };
        let erase = async |dry_run| ops.erase(&self.id, dry_run).await;
        let erased =
            self.consent.make(erase, |erased| format!("Erase {} for good?", found(erased))).await?;
        let verb = self.consent.verb("Would erase", "Erased");
        out.result(&erased, format_args!("{verb} {}.", found(&erased)))?;
        if !erased.mentioned_in_letters.is_empty() {
            let ids: Vec<_> = erased.mentioned_in_letters.iter().map(i64::to_string).collect();
            note(format_args!(
                "These letters only mention it, and stay until you discard them: {}",
                ids.join(" ")
            ));
        }
        if erased.in_outbox > 0 {
            let messages = counted(erased.in_outbox.unsigned_abs(), "message");
            note(format_args!(
                "The outbox has {messages} with it. Erase it again once `flowgate outbox` shows none."
            ));
            return Ok(Exit::Partly);
        }
        Ok(Exit::Done)
    }
}

pub async fn destroy(ops: &Ops, consent: Consent, out: Output) -> Result<Exit> {
    let found = |found: &Destroyed| {
        let things = listed(&[
            (found.queues as i64, "input queue"),
            (found.messages, "unsent message"),
            (found.dead_letters, "dead letter"),
            (found.redis_keys, "Redis key"),
            (found.schema.into(), "schema"),
        ]);
        format!("namespace {}: {things}", ops.config().namespace)
    };
    let destroy = async |dry_run| ops.destroy(dry_run).await;
    let destroyed =
        consent.make(destroy, |destroyed| format!("Destroy {}?", found(destroyed))).await?;
    let verb = consent.verb("Would destroy", "Destroyed");
    out.result(&destroyed, format_args!("{verb} {}.", found(&destroyed)))
}

fn listed(counts: &[(i64, &str)]) -> String {
    Vec::from_iter(counts.iter().map(|(count, noun)| counted(count.unsigned_abs(), noun)))
        .join(", ")
}
