//! Keeps the broker's side of each added lane as its settings say, and notices lanes that have left them.

use std::time::Duration;

use crate::backend::{Backend, bounded};
use crate::broker::{Binding, Destination, Link};
use crate::config::LaneSettings;
use crate::fault::{Fault, Result, Server};
use crate::ledger::Tx;
use crate::ledger::added_lanes::AddedLane;
use crate::message::{Lane, Queue};

/// Wires a lane by the settings of the worker that started last, so that a rolling update has one
/// answer. Unless `is_thorough`, what is on record as declared is taken to be there.
///
/// Returns what is wrong with this lane alone. An error means that a server is away.
pub async fn wire(backend: &Backend, name: &str, is_thorough: bool) -> Result<Option<String>> {
    let inspector = backend.inspector.get().await?;
    let mut tx = backend.ledger.write().await?;
    let Some(lane) = bounded(tx.added_lanes().lock(name)).await? else { return Ok(None) };
    let names = &backend.broker.names;
    let (inner, feeds) =
        (names.inner_bindings(name, &lane.settings), names.feeds(name, &lane.settings));
    let wanted = [inner, feeds.clone()].concat();

    let mut problems = Vec::new();
    let is_new = *lane.bindings != wanted;
    if is_new || is_thorough || lane.problem.is_some() {
        let link = backend.broker.connect("declare").await?;
        match declare(&mut tx, &link, backend, name, &lane.settings).await {
            Ok(()) => link.close().await,
            Err(fault @ Fault::Away(Server::Postgres, _)) => return Err(fault),
            Err(fault) => return inspector.ping().await.map(|()| Some(fault.to_string())),
        }
    }
    // A binding goes with its exchange, which its owner may delete and declare again at any time.
    for feed in &feeds {
        match inspector.add_binding(feed).await {
            Err(Fault::Unwired(problem)) => problems.push(problem),
            bound => bound?,
        }
    }
    if is_new {
        // The new way is whole before the old one goes, so no message finds none.
        let outdated = lane.bindings.iter().rev().filter(|binding| !wanted.contains(binding));
        unbind(&mut tx, &inspector, outdated.collect()).await?;
        bounded(tx.added_lanes().store_wiring(name, &lane.settings.partitions(name), &wanted))
            .await?;
    } else {
        remove_drained_partitions(&mut tx, backend, name).await?;
    }
    bounded(tx.commit()).await?;
    Ok((!problems.is_empty()).then(|| problems.join("; ")))
}

async fn declare(
    tx: &mut Tx,
    link: &Link,
    backend: &Backend,
    name: &str,
    settings: &LaneSettings,
) -> Result<()> {
    link.declare_hash(name, settings).await?;
    let partitions = settings.partitions(name);
    for partition in &partitions {
        link.declare_lane_queue(partition).await?;
        bounded(tx.keep_alive()).await?;
    }
    link.declare_output(&partitions[0]).await?;
    link.declare_lane_input(&partitions[0].name).await?;
    for binding in backend.broker.names.inner_bindings(name, settings) {
        link.add_binding(&binding).await?;
        bounded(tx.keep_alive()).await?;
    }
    Ok(())
}

pub async fn unbind<Access>(
    tx: &mut Tx<Access>,
    link: &Link,
    bindings: Vec<&Binding>,
) -> Result<()> {
    for binding in bindings {
        link.remove_binding(binding).await?;
        bounded(tx.keep_alive()).await?;
    }
    Ok(())
}

/// Workers let go of a retired partition once it is drained.
async fn remove_drained_partitions(tx: &mut Tx, backend: &Backend, name: &str) -> Result<()> {
    let mut drained = bounded(tx.lanes().list()).await?;
    drained.retain(|lane| lane.name.whole() == name && lane.is_drained && !lane.is_owner_alive);
    if drained.is_empty() {
        return Ok(());
    }
    let link = backend.broker.connect("declare").await?;
    for state in drained {
        if bounded(tx.added_lanes().delete_partition(&state.name)).await? {
            link.delete_lane_queues(&state.lane()).await?;
        }
    }
    link.close().await;
    Ok(())
}

/// The partitions of a lane that exist, retired ones included.
pub async fn partitions(tx: &mut Tx, name: &str) -> Result<Vec<Lane>> {
    let states = bounded(tx.lanes().list()).await?;
    Ok(states.iter().filter(|state| state.name.whole() == name).map(|state| state.lane()).collect())
}

/// What to report of a lane that no worker has in its settings. `None` if it has no messages.
pub async fn left_behind(backend: &Backend, lane: &AddedLane) -> Result<Option<String>> {
    let (mut tx, name) = (backend.ledger.read().await?, &lane.name);
    let outboxes = bounded(tx.outbox().figures()).await?;
    drop(tx);
    let (link, mut messages) = (backend.inspector.get().await?, 0);
    for outbox in outboxes.into_iter().filter(|outbox| outbox.lane.whole() == name) {
        let queue = backend.broker.names.of_queue(&Queue::Added(outbox.lane.clone()));
        let ready = link.inspect(&queue).await?.map_or(0, |queue| queue.ready);
        // Once they are known to be messages, they are left alone.
        let ticks =
            if lane.problem.is_none() { drop_stray_ticks(backend, &queue).await? } else { 0 };
        messages += outbox.waiting() + i64::from(ready.saturating_sub(ticks));
    }
    let problem =
        "it is in no worker's settings, and has messages: put it back until they are through";
    Ok((messages > 0).then(|| problem.to_owned()))
}

/// A lane that has left the settings may hold a last tick or two, which must not pass for messages.
/// Returns how many it took out.
pub async fn drop_stray_ticks(backend: &Backend, queue: &str) -> Result<u32> {
    const FEW: u16 = 4;
    let state = backend.inspector.get().await?.inspect(queue).await?;
    let Some(state) =
        state.filter(|state| state.consumers == 0 && (1..=FEW.into()).contains(&state.ready))
    else {
        return Ok(0);
    };
    let mut ticks = 0;
    let (mut inbox, acks) = backend.broker.connect("ticks").await?.subscribe(queue, FEW).await?;
    while ticks < state.ready {
        let Ok(delivery) = tokio::time::timeout(Duration::from_secs(1), inbox.next()).await else {
            break;
        };
        let delivery = delivery?;
        if backend.broker.names.destination(&delivery.exchange) != Destination::Tick {
            break;
        }
        acks.ack(delivery.tag).await?;
        ticks += 1;
    }
    acks.link().close().await;
    Ok(ticks)
}
