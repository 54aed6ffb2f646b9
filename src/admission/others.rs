//! The inputs that neither rule judges: cleanup requests, dead letters, and replays of what has
//! passed before.

use super::{Decided, Input, Reading, Source, commands, dead};
use crate::broker::Route;
use crate::fault::Result;
use crate::ledger::Tx;
use crate::ledger::audit::About;
use crate::ledger::cleanups::Trigger;
use crate::message::{Finished, LaneName, Message, RunKey};
use crate::outbox::{Entry, Output};
use crate::rules::{Decision, NoEffect, Pass};

pub static COMMANDS: LaneName = LaneName::COMMANDS;

pub async fn decide<'a>(tx: &mut Tx, inputs: &'a [Input]) -> Result<Vec<Decided<'a>>> {
    let (mut decided, mut requests) = (Vec::new(), Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        let about = || input.about_origin();
        match &input.reading {
            Reading::Letter { .. } | Reading::Admitted { .. } if commands::takes(input) => {}
            Reading::Message(Message::Finished(request)) => requests.push((index, request)),
            Reading::Letter { refusal, .. } => {
                let decision = Decision::DeadLetter(refusal.clone());
                decided.push(Decided { index, decision, about: about(), outputs: Vec::new() });
            }
            Reading::Admitted { queue } => {
                let about = about();
                let outputs = vec![resend(input, queue.as_deref(), about.run())];
                decided.push(Decided {
                    index,
                    decision: Decision::Forward(Pass::Replayed),
                    about,
                    outputs,
                });
            }
            Reading::Message(_) | Reading::Tick(..) | Reading::Unwanted => {}
        }
    }
    // In the order of their locks.
    requests.sort_by_key(|&(_, request)| (&request.flow_id, &request.run_id));
    for (index, request) in requests {
        let in_doubt = inputs[index].source == Source::InDoubt;
        let decision = match tx.cleanups().request(request, Trigger::Finished, in_doubt).await? {
            Some(_) => Decision::Apply,
            None => Decision::Ignore(NoEffect::AlreadyFinished),
        };
        decided.push(Decided {
            index,
            decision,
            about: about_cleanup(request),
            outputs: Vec::new(),
        });
    }
    Ok(decided)
}

/// A message that has been out before, for all consumers or for one queue.
pub fn resend<'a>(input: &'a Input, queue: Option<&str>, run: Option<RunKey>) -> Output<'a> {
    let message = input.envelope.resend();
    if let Some(queue) = queue {
        return Output::Message(
            &COMMANDS,
            Entry::new(Route::Return, None, message.returning_to(queue)),
        );
    }
    match dead::own_event(&input.envelope).filter(|_| input.lane.plain_name().is_none()) {
        Some(event) => Output::EventAgain(event.into(), message),
        None => Output::Message(&input.lane.name, Entry::new(Route::Exact, run, message)),
    }
}

fn about_cleanup(Finished { flow_id, run_id, .. }: &Finished) -> About<'_> {
    About {
        flow_id: Some(flow_id.into()),
        run_id: run_id.as_ref().map(Into::into),
        ..About::default()
    }
}
