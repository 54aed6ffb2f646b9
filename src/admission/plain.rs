//! A batch's messages of plain lanes.

use uuid::Uuid;

use super::{Decided, Input, Marks, Reading};
use crate::cache::Mark;
use crate::config::Config;
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::message::{ItemKey, Message, MessageId, PlainId, RunToken};
use crate::rules::filter::Filter;
use crate::rules::{Decision, Pass, Rule, Span};

/// A message, with what its lane says about it.
struct Candidate<'a> {
    index: usize,
    input: &'a Input,
    id: Option<&'a PlainId>,
    window: Span,
    token: RunToken,
}

impl Candidate<'_> {
    /// A mark holds the window, so that a change of the setting voids it.
    fn marked_content(&self) -> ItemKey {
        ItemKey(Uuid::from_u128(self.window.0.as_millis()))
    }

    fn is_vouched_for(&self, tx: &Tx) -> bool {
        let mark = self.input.mark;
        mark.is_some_and(|mark| mark.vouches_for(self.token, self.marked_content(), tx.now()))
    }
}

pub async fn decide<'a>(
    tx: &mut Tx,
    config: &Config,
    inputs: &'a [Input],
    marks: &mut Marks,
) -> Result<Vec<Decided<'a>>> {
    let candidates = candidates(tx, config, inputs).await?;
    let mut filter = Filter::new(tx.now());
    let unvouched = candidates.iter().filter(|candidate| !candidate.is_vouched_for(tx));
    let names = unvouched.filter_map(|candidate| Some(candidate.id?.memory_name())).collect();
    tx.filter().load_memory(&mut filter, names).await?;

    let mut decided = Vec::with_capacity(candidates.len());
    for candidate in &candidates {
        let &Candidate { index, input, id, window, token } = candidate;
        let (new_id, mut against) = (MessageId(Uuid::new_v4()), None);
        let decision = match id {
            None => Decision::Forward(Pass::NoId),
            Some(_) if candidate.is_vouched_for(tx) => Decision::Duplicate(Rule::SameId),
            Some(id) => {
                against = filter.judge_plain(id, window, new_id);
                let mark = Mark::new(
                    token,
                    candidate.marked_content(),
                    0,
                    filter.end_of_window(id, window),
                );
                marks.filled.insert(id.slot_key, mark);
                against.map_or(Decision::Forward(Pass::New), |_| Decision::Duplicate(Rule::SameId))
            }
        };
        let about = About {
            subject: id.map(|id| id.subject.as_str().into()),
            item: decision.is_forward().then_some(new_id),
            lane: input.lane.plain_name().map(Into::into),
            against,
            ..About::default()
        };
        let output = decision.is_forward().then(|| input.forward(new_id, None, config.delivery));
        decided.push(Decided { index, decision, about, outputs: Vec::from_iter(output) });
    }
    tx.filter().save(&filter).await?;
    Ok(decided)
}

async fn candidates<'a>(
    tx: &mut Tx,
    config: &Config,
    inputs: &'a [Input],
) -> Result<Vec<Candidate<'a>>> {
    let (mut candidates, mut tokens) = (Vec::new(), None);
    for (index, input) in inputs.iter().enumerate() {
        let Reading::Message(Message::Plain(id)) = &input.reading else { continue };
        let lane = input.lane.name.whole();
        let tokens = match &tokens {
            Some(tokens) => tokens,
            None => tokens.insert(tx.added_lanes().tokens().await?),
        };
        // With a token that nothing else has, no mark counts.
        let token = tokens.get(lane).copied().unwrap_or_else(|| RunToken(Uuid::new_v4()));
        let window = config.lanes[lane].window();
        candidates.push(Candidate { index, input, id: id.as_ref(), window, token });
    }
    Ok(candidates)
}
