//! Tells how a message came to `NS.dead`.
//!
//! That is the alternate exchange of ours, and the dead-letter exchange of the input queues and of
//! users' queues. A delivery still names the exchange that it was sent to.

use super::input::{Reading, unknown_route};
use crate::broker::{Envelope, Names};
use crate::message::event::Event;
use crate::message::{Kind, Queue, Reason, Refusal, TICK_KEY};

/// `exchange` is its name after the namespace, if it is one of ours.
pub fn read(envelope: &mut Envelope, exchange: Option<&str>, names: &Names) -> Reading {
    let exchange = exchange.unwrap_or_default();
    if Names::leads_out(exchange) {
        return unroutable(envelope);
    }
    if let Some(queue) = envelope.return_queue().filter(|_| Names::leads_back(exchange)) {
        return rejected(queue, format!("queue {queue} was gone when this was replayed to it"));
    }
    let death = envelope.last_death().filter(|_| exchange == Queue::Dead.as_str());
    let Some([queue, why, key]) =
        death.map(|(queue, why, key)| [queue, why, key].map(String::from))
    else {
        return envelope.check_properties().err().unwrap_or_else(|| unknown_route(envelope)).into();
    };
    // The queue may have replaced the routing key.
    envelope.routing_key = key;
    if names.local(&queue).and_then(Queue::named).is_none() {
        return rejected(&queue, format!("queue {queue} dead-lettered it ({why})"));
    }
    if envelope.routing_key == TICK_KEY {
        return Reading::Unwanted;
    }
    envelope.drop_death_notes();
    match why.as_str() {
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
fn unroutable(envelope: &Envelope) -> Reading {
    if own_event(envelope).is_some_and(|event| !matches!(event, Event::FlowCompleted(_))) {
        return Reading::Unwanted;
    }
    let key = envelope.routing_key.as_str();
    let key = Kind::of(key).map_or(key, |kind| kind.routing_key());
    let refusal = Refusal::new(Reason::Unroutable, format!("no queue is bound for {key}"));
    Reading::Letter { refusal, admitted: true, queue: None }
}

fn rejected(queue: &str, cause: String) -> Reading {
    let refusal = Refusal::new(Reason::Rejected, cause);
    Reading::Letter { refusal, admitted: true, queue: Some(queue.to_owned()) }
}
