//! Judges one batch inside one transaction. Workers, replays and the outbox's own dead letters all
//! come through here.
//!
//! 1. [`screen`]: Redis says which records it knows to be duplicates.
//! 2. [`judge`]: each stage decides its own kind of message. Then the decisions are carried out:
//!    audit rows, dead letters, the runs' counts, and a draft of what is to go out.
//! 3. [`Judged::commit`]: the draft goes into the outbox as the transaction commits.

mod commands;
mod dead;
mod flows;
mod input;
mod marks;
mod others;
mod plain;
mod record;

use std::collections::HashMap;
use std::time::SystemTime;

pub use dead::own_event;
pub use input::{Input, Reading, Source, origin, unknown_lane};
pub use marks::{Marks, screen};

use self::flows::Claims;
use crate::backend::Backend;
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::ledger::lanes::Ownership;
use crate::ledger::outbox::Batch;
use crate::outbox::{Draft, Output};
use crate::rules::Decision;
use crate::telemetry;

/// A stage's whole answer for one input.
struct Decided<'a> {
    /// The input's place in the batch.
    index: usize,
    decision: Decision,
    about: About<'a>,
    outputs: Vec<Output<'a>>,
}

/// What a batch comes to, if its transaction commits.
pub struct Judged<'a> {
    /// For each input but the ticks and the events that are let go, in order.
    pub decisions: Vec<(&'a Input, Decision)>,
    /// The `x-flowgate-id` under which each replayed letter goes out, by the letter's id.
    pub replayed_as: HashMap<i64, String>,
    pub draft: Draft,
    marks: Marks,
}

/// What is left to do once a batch has committed.
pub struct Committed {
    /// The owner's lane's new batches, to be sent.
    pub batches: Vec<Batch>,
    pub marks: Marks,
}

pub async fn judge<'a>(
    backend: &'a Backend,
    tx: &mut Tx,
    inputs: &'a [Input],
) -> Result<Judged<'a>> {
    let config = &backend.config;
    let mut decided = commands::decide(tx, &config.commands, inputs).await?;
    let claims = Claims::make(tx, &config.flows, inputs).await?;
    decided.extend(claims.decided(config.delivery));
    let mut marks = Marks::default();
    decided.extend(plain::decide(tx, config, inputs, &mut marks).await?);
    decided.extend(others::decide(tx, inputs).await?);
    decided.sort_unstable_by_key(|decided| decided.index);

    let entries = record::entries(inputs, &decided);
    tx.letters().store(record::letters(inputs, &decided)).await?;
    tx.audit().add(&entries).await?;
    // The runs and the totals are what transactions contend for, so they are locked last.
    let completions = claims.count(tx, &mut marks).await?;
    tx.statistics().add(&record::counted(inputs, &decided)).await?;
    if let Some((lane, tick)) = inputs.iter().filter_map(Input::tick).max() {
        tx.ticks().admit(lane, tick).await?;
    }

    let mut judged = Judged {
        decisions: Vec::new(),
        replayed_as: HashMap::new(),
        draft: Draft::default(),
        marks,
    };
    for Decided { index, decision, outputs, .. } in decided {
        judged.decisions.push((&inputs[index], decision));
        for output in outputs {
            if let Source::Replayed { letter, .. } = inputs[index].source
                && let Some(id) = output.forwarded_as()
            {
                judged.replayed_as.insert(letter, id.to_owned());
            }
            judged.draft.add(output);
        }
    }
    for event in completions {
        judged.draft.add(event.into());
    }
    Ok(judged)
}

impl Judged<'_> {
    /// `started` is when the batch was taken up, for its traces.
    pub async fn commit(
        self,
        backend: &Backend,
        tx: Tx,
        owner: Option<&Ownership>,
        started: SystemTime,
    ) -> Result<Committed> {
        let batches = self.draft.commit(backend, tx, owner).await?;
        let messages = self.decisions.iter().map(|(input, decision)| telemetry::Admitted {
            lane: input.lane.name.whole(),
            kind: input.kind(),
            decision,
            traceparent: input.envelope.header("traceparent"),
        });
        telemetry::messages_judged(messages, started);
        Ok(Committed { batches, marks: self.marks })
    }
}
