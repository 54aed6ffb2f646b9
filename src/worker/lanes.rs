//! Keeps a task running for each lane and partition that this worker serves.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::lane::LaneTask;
use super::{Task, Worker, keep_running};
use crate::message::{Lane, LaneName};

/// Partitions of one lane that may be in PostgreSQL at once, so that it leaves connections to the others.
const ADMITTING_AT_ONCE: usize = 4;

/// Runs until `stop`, and then until every lane has been let go. It fails if a task panics.
pub async fn serve(
    worker: Arc<Worker>,
    stop: CancellationToken,
) -> Result<(), tokio::task::JoinError> {
    let mut tasks = Tasks::default();
    for lane in Lane::BUILT_IN {
        tasks.start(&worker, lane, &stop);
    }
    worker.health.clear(super::STARTUP);
    let mut roster = worker.roster.subscribe();
    while !stop.is_cancelled() {
        tokio::select! {
            () = stop.cancelled() => {}
            Some(ended) = tasks.running.join_next() => drop(tasks.stops.remove(&ended?)),
            _ = roster.changed() => {}
        }
        let roster = roster.borrow_and_update();
        for state in roster.served(&worker.backend.config) {
            if !tasks.stops.contains_key(&state.name) {
                tasks.start(&worker, state.lane(), &stop);
            }
        }
        for (name, stop) in tasks.stops.iter().filter(|(name, _)| !name.is_built_in()) {
            if roster.lane(name).is_none_or(|state| state.is_drained) {
                stop.cancel();
            }
        }
    }
    tasks.running.join_all().await;
    Ok(())
}

#[derive(Default)]
struct Tasks {
    running: JoinSet<LaneName>,
    stops: HashMap<LaneName, CancellationToken>,
    admitting: HashMap<String, Arc<Semaphore>>,
}

impl Tasks {
    fn start(&mut self, worker: &Arc<Worker>, lane: Lane, stop: &CancellationToken) {
        let (worker, name, stop) = (worker.clone(), lane.name.clone(), stop.child_token());
        let admitting = self.admitting.entry(name.whole().to_owned());
        let task = LaneTask::new(
            lane,
            admitting.or_insert_with(|| Semaphore::new(ADMITTING_AT_ONCE).into()).clone(),
        );
        // A partition that appears later must not make a working worker unready.
        if name.is_built_in() {
            worker.health.hold(task.name(), "starting");
        }
        self.stops.insert(name.clone(), stop.clone());
        self.running.spawn(async move {
            keep_running(&worker, &stop, &task).await;
            worker.health.clear(task.name());
            name
        });
    }
}
