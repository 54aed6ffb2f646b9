//! Keeps a witness on each of the broker's nodes, and deletes the queues that nothing relies on.
//!
//! A receipt says that the broker took a message. Only witnesses that are older than the message
//! say that no node has restarted, and perhaps lost it, since.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::{Task, Worker};
use crate::backend::{Backend, bounded};
use crate::broker::{Broker, DEAD_NODE_PATIENCE, Link};
use crate::fault::{Result, Server};
use crate::ledger::broker_queues::Witnesses;

/// A single address may be a load balancer, so this many connections are made through it.
const BEHIND_ONE_ADDRESS: usize = 8;
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// Nothing tells of a node that has joined behind a load balancer, so witnesses are planted anew.
const REPLANT_AFTER: chrono::TimeDelta = chrono::TimeDelta::minutes(1);

pub struct Keeper;

impl Task for Keeper {
    fn name(&self) -> &str {
        "witnesses"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        let backend = &worker.backend;
        // A witness is planted through one of our exchanges.
        worker.declare().await?;
        worker.health.clear(self.name());
        loop {
            if tokio::time::timeout(CHECK_EVERY, worker.wake_keeper.notified()).await.is_err() {
                let claim = async {
                    let mut tx = backend.ledger.write().await?;
                    let is_ours = tx.broker_queues().claim_witness_check(CHECK_EVERY / 2).await?;
                    tx.commit().await.map(|()| is_ours)
                };
                if !bounded(claim).await? {
                    continue;
                }
                shared(worker, &*backend.inspector.get().await?).await?;
            }
            delete_unused_queues(backend).await?;
        }
    }
}

/// The witnesses that the lanes share, planted anew if they are not all that they could be.
pub async fn shared(worker: &Worker, link: &Link) -> Result<Witnesses> {
    if !link.version().keeps_receipts() {
        return Ok(Witnesses::default());
    }
    // Lanes that are taken over together share one check.
    let (asked_at, mut last_check) = (Instant::now(), worker.planting.lock().await);
    if let Some((_, witnesses)) = last_check.as_ref().filter(|(ended_at, _)| *ended_at > asked_at) {
        return Ok(witnesses.clone());
    }
    let witnesses = check_shared(&worker.backend, link).await?;
    *last_check = Some((Instant::now(), witnesses.clone()));
    Ok(witnesses)
}

async fn check_shared(backend: &Backend, link: &Link) -> Result<Witnesses> {
    let Backend { ledger, broker, .. } = backend;
    let load = async {
        let mut tx = ledger.read().await?;
        Ok((tx.broker_queues().witnesses().await?, tx.now()))
    };
    let (current, now) = bounded(load).await?;
    if now < current.planted_at + REPLANT_AFTER
        && !join_all(current.queues.iter().map(|queue| link.is_witness_intact(queue)))
            .await
            .contains(&false)
        && !is_any_address_back(broker, &current.queues).await
    {
        return Ok(current);
    }
    plant_shared(backend).await
}

async fn plant_shared(backend: &Backend) -> Result<Witnesses> {
    let (broker, generation) = (&backend.broker, fastrand::u64(..));
    let name = |address| broker.names.of(&format!("witness.{generation:016x}.{address}"));
    let names: Vec<_> = (0..address_count(broker)).map(name).collect();
    list(backend, &names).await?;
    let plant = async |(address, queue): (usize, String)| {
        let link = broker.connect_to(address, "witness").await?;
        link.plant_witness(&queue).await?;
        link.close().await;
        Result::<_>::Ok(queue)
    };
    let (mut planted, mut failure) = (Vec::new(), None);
    for result in join_all(names.into_iter().enumerate().map(plant)).await {
        match result {
            Ok(queue) => planted.push(queue),
            Err(fault) => failure = Some(fault),
        }
    }
    if let Some(fault) = failure.filter(|_| planted.is_empty()) {
        return Err(fault);
    }
    let store = async {
        let mut tx = backend.ledger.write().await?;
        let witnesses = tx.broker_queues().replace_witnesses(planted).await?;
        tx.commit().await.map(|()| witnesses)
    };
    bounded(store).await
}

/// A witness on the node that `link` sends through, and then the shared ones. The first of
/// `so_far` was planted through the same link, and stays if it is intact.
pub async fn for_sender(
    backend: &Backend,
    link: &Link,
    shared: &Witnesses,
    so_far: &[String],
) -> Result<Vec<String>> {
    if !link.version().keeps_receipts() {
        return Ok(Vec::new());
    }
    if let Some(own) = so_far.first()
        && link.is_witness_intact(own).await
    {
        return Ok([vec![own.clone()], shared.queues.clone()].concat());
    }
    let own = vec![backend.broker.names.of(&format!("witness.{:016x}.sender", fastrand::u64(..)))];
    list(backend, &own).await?;
    link.plant_witness(&own[0]).await?;
    Ok([own, shared.queues.clone()].concat())
}

/// Where there are several addresses, each witness is asked through its own. A node that is being
/// drained refuses connections before it moves its queues' leaders, and so counts as trouble.
pub async fn are_intact(broker: &Broker, link: &Link, queues: &[String]) -> bool {
    let is_intact = async |queue: &String| match address_of(queue)
        .filter(|_| broker.addresses() > 1)
    {
        None => link.is_witness_intact(queue).await,
        Some(address) => {
            let Ok(own_link) = broker.connect_to(address, "witness").await else { return false };
            let is_intact = own_link.is_witness_intact(queue).await;
            own_link.close().await;
            is_intact
        }
    };
    !queues.is_empty() && !join_all(queues.iter().map(is_intact)).await.contains(&false)
}

/// A queue on a dead node stays listed until the node is back.
pub async fn delete_unused_queues(backend: &Backend) -> Result<()> {
    let queues =
        bounded(async { backend.ledger.read().await?.broker_queues().list().await }).await?;
    let link = backend.inspector.get().await?;
    let delete = async |name: String| {
        Server::RabbitMq
            .within(DEAD_NODE_PATIENCE, link.delete_queue(&name))
            .await
            .ok()
            .map(|()| name)
    };
    let unused = queues.into_iter().filter(|queue| queue.is_unused).map(|queue| queue.name);
    let deleted: Vec<_> = join_all(unused.map(delete)).await.into_iter().flatten().collect();
    if deleted.is_empty() {
        return Ok(());
    }
    let unlist = async {
        let mut tx = backend.ledger.write().await?;
        tx.broker_queues().remove(&deleted).await?;
        tx.commit().await
    };
    bounded(unlist).await
}

async fn list(backend: &Backend, names: &[String]) -> Result<()> {
    let list = async {
        let mut tx = backend.ledger.write().await?;
        tx.broker_queues().add(names, None).await?;
        tx.commit().await
    };
    bounded(list).await
}

/// Whether an address that has no witness answers now.
async fn is_any_address_back(broker: &Broker, queues: &[String]) -> bool {
    let has_witness = |address| queues.iter().any(|queue| address_of(queue) == Some(address));
    let answers = async |address| match broker.connect_to(address, "witness").await {
        Ok(link) => {
            link.close().await;
            true
        }
        Err(_) => false,
    };
    let missing = (0..address_count(broker)).filter(|&address| !has_witness(address));
    join_all(missing.map(answers)).await.contains(&true)
}

fn address_count(broker: &Broker) -> usize {
    if broker.addresses() == 1 { BEHIND_ONE_ADDRESS } else { broker.addresses() }
}

fn address_of(queue: &str) -> Option<usize> {
    queue.rsplit('.').next()?.parse().ok()
}
