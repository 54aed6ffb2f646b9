//! Tells how a message came to `NS.dead`, and from which lane.
//!
//! That is the alternate exchange of ours, and the dead-letter exchange of the input queues and of
//! users' queues. A delivery still names the exchange that it was sent to.

use super::input::{Reading, unknown_route};
use crate::broker::{Destination, Envelope, Names};
use crate::config::Config;
use crate::message::event::Event;
use crate::message::{Kind, Lane, LaneName, Queue, Reason, Refusal, TICK_KEY};

pub fn read(
    envelope: &mut Envelope,
    sent_to: Destination<'_>,
    names: &Names,
    config: &Config,
) -> (Lane, Reading) {
    let lane_named = |name: &str| config.lane(name.to_owned().into());
    match (sent_to, envelope.return_queue(), envelope.last_death()) {
        (Destination::Consumers(lane), ..) => {
            let lane = lane_named(lane);
            let reading = unroutable(envelope, &lane, names);
            (lane, reading)
        }
        (Destination::Return, Some(queue), _) => {
            let cause = format!("queue {queue} was gone when this was replayed to it");
            (Lane::COMMANDS, rejected(queue, cause))
        }
        (Destination::DeadLetters, _, Some(death)) => {
            // The queue may have replaced the routing key.
            envelope.routing_key = death.routing_key;
            let (queue, why) = (&death.queue, &death.reason);
            let Some(input) = names.local(queue).and_then(Queue::named) else {
                let lane = match names.destination(&death.exchange) {
                    Destination::Consumers(lane) => lane_named(lane),
                    _ => Lane::COMMANDS,
                };
                return (lane, rejected(queue, format!("queue {queue} dead-lettered it ({why})")));
            };
            let lane = match input {
                Queue::Added(lane) => config.lane(lane),
                _ => Lane::COMMANDS,
            };
            (lane, left_input(envelope, queue, why))
        }
        (Destination::DeadLetters, _, None) if envelope.routing_key == TICK_KEY => {
            (Lane::COMMANDS, Reading::of_tick(envelope, &LaneName::DEAD_LETTERS))
        }
        (Destination::AddedLane(lane), ..) => {
            let cause = format!("lane {lane} had no queue to take it");
            (lane_named(lane), Refusal::new(Reason::UnknownRoute, cause).into())
        }
        _ => {
            let refusal =
                envelope.check_properties().err().unwrap_or_else(|| unknown_route(envelope));
            (Lane::COMMANDS, refusal.into())
        }
    }
}

/// The broker has taken it out of one of our input queues.
fn left_input(envelope: &mut Envelope, queue: &str, why: &str) -> Reading {
    if envelope.routing_key == TICK_KEY {
        return Reading::Unwanted;
    }
    envelope.drop_death_notes();
    match why {
        "expired" => Refusal::new(Reason::Expired, format!("it expired in {queue}")).into(),
        _ => Refusal::new(Reason::Dropped, format!("the broker dropped it from {queue} ({why})"))
            .into(),
    }
}

/// The event that a message is, if flowgate made it.
pub fn own_event(envelope: &Envelope) -> Option<Event> {
    if Kind::of(&envelope.routing_key).is_some() {
        return None;
    }
    let event: Event = serde_json::from_slice(&envelope.body).ok()?;
    let is_ours = event.routing_key() == envelope.routing_key
        && envelope.public_id() == Some(&event.id().to_string());
    is_ours.then_some(event)
}

/// Of the events, only `flow.completed` is kept when no queue is bound for it.
fn unroutable(envelope: &Envelope, lane: &Lane, names: &Names) -> Reading {
    let key = envelope.routing_key.as_str();
    let refusal = if lane.plain_name().is_some() {
        let cause =
            format!("no queue is bound to {} for its routing key", names.of(&Names::output(lane)));
        Refusal::new(Reason::Unroutable, cause).with(format_args!("{key:?}"))
    } else if own_event(envelope).is_some_and(|event| !matches!(event, Event::FlowCompleted(_))) {
        return Reading::Unwanted;
    } else {
        let key = Kind::of(key).map_or(key, |kind| kind.routing_key());
        Refusal::new(Reason::Unroutable, format!("no queue is bound for {key}"))
    };
    Reading::Letter { refusal, admitted: true, queue: None }
}

fn rejected(queue: &str, cause: String) -> Reading {
    let refusal = Refusal::new(Reason::Rejected, cause);
    Reading::Letter { refusal, admitted: true, queue: Some(queue.to_owned()) }
}
