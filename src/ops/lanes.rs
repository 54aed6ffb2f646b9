//! The lanes: who owns each, what waits in it, and removing one.

use futures_util::future::try_join_all;
use serde::Serialize;

use super::{BadRequest, NotFound, Ops, Result, counted, persist};
use crate::broker::Link;
use crate::fault::Fault;
use crate::housekeeping::lanes::{drop_stray_ticks, left_behind, partitions, unbind};
use crate::ledger::Tx;
use crate::ledger::added_lanes::AddedLane;
use crate::message::{Lane, LaneKind, Queue};

/// One lane, or one of its partitions.
#[derive(Debug, Serialize)]
pub struct LaneView {
    pub lane: String,
    pub partition: Option<u16>,
    pub kind: LaneKind,
    /// The host and process id of the worker that owns it.
    pub owner: Option<String>,
    /// Messages that are ready in its input queues.
    pub backlog: u32,
    /// Messages that have been admitted and not yet confirmed by the broker.
    pub outbox: i64,
    /// Forwarded or dropped as duplicates, since the start of the last whole minute.
    pub per_second: f64,
    /// A change of `partitions` has cut it off from new messages. It goes once it is empty.
    pub retired: bool,
    /// False if no worker has it in its settings.
    pub in_settings: bool,
    pub problem: Option<String>,
}

/// Messages that are ready in one of flowgate's queues.
#[derive(Debug, Serialize)]
pub struct Backlog {
    /// Its name after the namespace.
    pub queue: String,
    pub messages: u32,
    pub consumers: u32,
}

impl Ops {
    /// The built-in lanes come first. One that could not be declared has a line too.
    pub async fn lanes(&self) -> Result<Vec<LaneView>> {
        let backlog = self.backlog().await?;
        let mut tx = self.read().await?;
        let (states, rates) = (tx.lanes().list().await?, tx.statistics().rates().await?);
        let (outboxes, added) = (tx.outbox().figures().await?, tx.added_lanes().list().await?);
        drop(tx);
        let mut views = Vec::new();
        for outbox in outboxes {
            let Some(state) = states.iter().find(|state| state.name == outbox.lane) else {
                continue;
            };
            let inputs: Vec<_> = state.lane().inputs().iter().map(Queue::name).collect();
            let queues =
                backlog.iter().filter(|queue| inputs.iter().any(|name| *name == queue.queue));
            views.push(LaneView {
                lane: state.name.whole().to_owned(),
                partition: state.name.partition(),
                kind: state.kind,
                owner: outbox.owner.clone().filter(|_| state.is_owner_alive),
                backlog: queues.map(|queue| queue.messages).sum(),
                outbox: outbox.waiting(),
                per_second: rates.get(state.name.as_str()).copied().unwrap_or(0.0),
                retired: state.is_retired,
                in_settings: outbox.is_served,
                problem: None,
            });
        }
        for lane in added {
            if !views.iter().any(|view| view.lane == lane.name) {
                views.push(LaneView::undeclared(&lane));
            }
            let problem = if lane.is_served {
                lane.problem
            } else {
                left_behind(&self.backend, &lane).await?
            };
            for view in views.iter_mut().filter(|view| view.lane == lane.name) {
                view.problem.clone_from(&problem);
            }
        }
        Ok(views)
    }

    /// Each added lane, with its problem as the workers last saw it.
    pub(crate) async fn lane_problems(&self) -> Result<Vec<(String, Option<String>)>> {
        let lanes = self.read().await?.added_lanes().list().await?;
        Ok(lanes.into_iter().map(|lane| (lane.name, lane.problem)).collect())
    }

    /// A queue that does not exist is left out. Without PostgreSQL, it gives those that the settings name.
    pub async fn backlog(&self) -> Result<Vec<Backlog>> {
        let (link, queues) = (self.backend.inspector.get().await?, self.input_queues().await);
        let names: Vec<_> =
            queues.iter().map(|queue| self.backend.broker.names.of_queue(queue)).collect();
        let states = try_join_all(names.iter().map(|name| link.inspect(name))).await?;
        let mut backlog = Vec::new();
        for (queue, state) in queues.iter().zip(states) {
            if let Some(state) = state {
                backlog.push(Backlog {
                    queue: queue.name().into(),
                    messages: state.ready,
                    consumers: state.consumers,
                });
            }
        }
        Ok(backlog)
    }

    pub(super) async fn input_queues(&self) -> Vec<Queue> {
        let stored = async { self.read().await?.outbox().figures().await };
        let names: Vec<_> =
            match tokio::time::timeout(std::time::Duration::from_secs(1), stored).await {
                Ok(Ok(outboxes)) => outboxes.into_iter().map(|outbox| outbox.lane).collect(),
                _ => {
                    let lanes = self
                        .config()
                        .lanes
                        .iter()
                        .flat_map(|(name, settings)| settings.partitions(name));
                    lanes.map(|lane| lane.name).collect()
                }
            };
        let added = names.into_iter().filter(|name| !name.is_built_in()).map(Queue::Added);
        Queue::BUILT_IN.into_iter().chain(added).collect()
    }

    /// Deletes the queues and exchanges of a lane that has left the settings and has no messages.
    /// What it remembers expires by itself, and its dead letters stay.
    pub async fn remove_lane(&self, name: &str, dry_run: bool) -> Result<()> {
        let (link, mut tx) = (self.backend.broker.connect("remove").await?, self.write().await?);
        let Some(lane) = tx.added_lanes().lock(name).await? else {
            return Err(NotFound(format!("the settings have never added a lane {name}")));
        };
        if lane.is_served {
            return Err(BadRequest(format!(
                "take lane {name} out of the settings and restart the workers first"
            )));
        }
        let partitions = partitions(&mut tx, name).await?;
        self.check_empty(&mut tx, &link, &partitions).await?;
        if dry_run {
            return Ok(());
        }
        // Nothing more can come in after this, so a second look is final.
        unbind(&mut tx, &link, lane.bindings.iter().rev().collect()).await?;
        self.check_empty(&mut tx, &link, &partitions).await?;
        for partition in &partitions {
            if !tx.added_lanes().delete_partition(&partition.name).await? {
                return Err(Fault::Raced.into());
            }
            link.delete_lane_queues(partition).await?;
        }
        link.delete_lane_exchanges(&Lane { name: lane.name.into(), kind: lane.settings.kind })
            .await?;
        tx.added_lanes().delete(name).await?;
        tx.commit().await?;
        link.close().await;
        Ok(())
    }

    async fn check_empty(&self, tx: &mut Tx, link: &Link, partitions: &[Lane]) -> Result<()> {
        let mut messages = 0;
        for partition in partitions {
            let queue = self.backend.broker.names.of_queue(&partition.inputs()[0]);
            drop_stray_ticks(&self.backend, &queue).await?;
            messages += u64::from(persist(|| link.count_surely(&queue)).await?);
            tx.keep_alive().await?;
        }
        let outboxes = tx.outbox().figures().await?.into_iter();
        let own = outboxes
            .filter(|outbox| partitions.iter().any(|partition| partition.name == outbox.lane));
        messages += own.map(|outbox| outbox.waiting().unsigned_abs()).sum::<u64>();
        if messages > 0 {
            let advice = "put it back in the settings until they are through";
            return Err(BadRequest(format!(
                "the lane has {}: {advice}",
                counted(messages, "message")
            )));
        }
        Ok(())
    }
}

impl LaneView {
    fn undeclared(lane: &AddedLane) -> Self {
        Self {
            lane: lane.name.clone(),
            partition: None,
            kind: lane.settings.kind,
            owner: None,
            backlog: 0,
            outbox: 0,
            per_second: 0.0,
            retired: false,
            in_settings: lane.is_served,
            problem: None,
        }
    }

    /// What an operator should know of it, if anything.
    pub fn remark(&self) -> Option<String> {
        match self {
            Self { problem: Some(problem), .. } => Some(problem.clone()),
            Self { in_settings: false, lane, .. } => Some(format!(
                "it is in no worker's settings: `flowgate lanes remove {lane}` deletes it"
            )),
            Self { retired: true, .. } => Some("retired: it goes once it is empty".to_owned()),
            _ => None,
        }
    }
}
