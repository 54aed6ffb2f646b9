//! What a batch leaves for operators: audit rows, statistics and dead letters.

use super::{Decided, Input, Reading, Source};
use crate::ledger::audit::{Entry, Happening};
use crate::ledger::letters::NewLetter;
use crate::ledger::tallies::Counted;
use crate::message::{Fingerprint, Kind, Message, Reason, digest};
use crate::rules::{Decision, Pass, Rule};

pub fn entries<'a>(inputs: &[Input], decided: &'a [Decided<'a>]) -> Vec<Entry<'a>> {
    let entry = |Decided { index, decision, about, .. }: &'a Decided<'a>| Entry {
        what: Happening::Judged(inputs[*index].kind(), decision),
        about,
        detail: detail(&inputs[*index], decision),
    };
    decided.iter().map(entry).collect()
}

/// Each message counts once, so a replay of one that had passed does not.
pub fn counted<'a>(inputs: &'a [Input], decided: &'a [Decided<'a>]) -> Vec<Counted<'a>> {
    let mut counted = Vec::with_capacity(decided.len());
    for Decided { index, decision, about, .. } in decided {
        let (input, is_duplicate) = (&inputs[*index], matches!(decision, Decision::Duplicate(_)));
        if (is_duplicate || decision.is_forward())
            && *decision != Decision::Forward(Pass::Replayed)
            && input.kind().is_some_and(Kind::is_forwarded)
        {
            counted.push(Counted { lane: &input.lane.name, about, is_duplicate });
        }
    }
    counted
}

/// A replay that is refused again keeps the letter that it has.
pub fn letters<'a>(inputs: &'a [Input], decided: &'a [Decided<'a>]) -> Vec<NewLetter<'a>> {
    let mut letters = Vec::new();
    for Decided { index, decision, about, .. } in decided {
        let Input { envelope, reading, source, .. } = &inputs[*index];
        let (Decision::DeadLetter(refusal), Source::New | Source::InDoubt) = (decision, source)
        else {
            continue;
        };
        let (admitted, queue) = match reading {
            Reading::Letter { admitted, queue, .. } => (*admitted, queue.as_deref()),
            _ => (false, None),
        };
        // An unroutable message may be sent again after a fault, under the same id. Its
        // fingerprint is unique among the letters.
        let fingerprint = match envelope.public_id() {
            Some(id) if refusal.reason == Reason::Unroutable => {
                Fingerprint(digest(&[id.as_bytes(), &envelope.body]))
            }
            _ => envelope.fingerprint(),
        };
        letters.push(NewLetter {
            refusal,
            origin: about.flow_id.as_deref().zip(about.run_id.as_deref()),
            parent: inputs[*index].parent(),
            public_id: envelope.public_id().filter(|_| admitted),
            lane: about.lane.as_deref(),
            routing_key: &envelope.routing_key,
            admitted,
            queue,
            fingerprint,
            in_doubt: *source == Source::InDoubt,
            properties: envelope.pack(),
            body: &envelope.body,
        });
    }
    letters
}

fn detail(input: &Input, decision: &Decision) -> Option<String> {
    if let Some(original) = decision.duplicate_of() {
        return Some(original.to_owned());
    }
    match (decision, &input.reading, input.source) {
        (Decision::DeadLetter(refusal), ..) => Some(refusal.to_string()),
        (Decision::Duplicate(Rule::Stale { version, newest }), ..) => {
            Some(format!("version {version} is older than {newest}"))
        }
        (_, _, Source::Replayed { letter, .. }) => Some(format!("replay of dead letter {letter}")),
        (_, Reading::Message(Message::Status { status, fields, .. }), _) => Some(
            Vec::from_iter([Some(status.as_str()), fields.as_deref()].into_iter().flatten())
                .join(" "),
        ),
        (_, Reading::Message(Message::Flow(message)), _) if message.item.failed => {
            Some("failed".to_owned())
        }
        (_, Reading::Message(Message::Flow(message)), _) if message.kind == Kind::Expect => {
            serde_json::to_string(&message.expected).ok()
        }
        (Decision::Duplicate(_), _, Source::InDoubt) => Some("redelivered".to_owned()),
        _ => None,
    }
}
