//! The task that keeps the added lanes wired, and says what is wrong with any of them.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Task, Worker};
use crate::backend::bounded;
use crate::fault::Result;
use crate::housekeeping::lanes::{left_behind, wire};
use crate::telemetry;

const CHECK_EVERY: Duration = Duration::from_secs(5);

/// A problem of one lane does not make the worker unready, since its other lanes go on.
pub struct Wiring;

impl Task for Wiring {
    fn name(&self) -> &str {
        "wiring"
    }

    async fn session(&self, worker: &Worker, _: &CancellationToken) -> Result<()> {
        let backend = &worker.backend;
        worker.declare().await?;
        let mut is_thorough = true;
        loop {
            for lane in
                bounded(async { backend.ledger.read().await?.added_lanes().list().await }).await?
            {
                let problem = if backend.config.lanes.contains_key(&lane.name) {
                    wire(backend, &lane.name, is_thorough).await?
                } else if lane.is_served {
                    continue;
                } else {
                    left_behind(backend, &lane).await?
                };
                if problem != lane.problem || is_thorough && problem.is_some() {
                    telemetry::lane_problem(&lane.name, problem.as_deref());
                    let store = async {
                        let mut tx = backend.ledger.write().await?;
                        tx.added_lanes().store_problem(&lane.name, problem.as_deref()).await?;
                        tx.commit().await
                    };
                    bounded(store).await?;
                }
            }
            worker.health.clear(self.name());
            is_thorough = tokio::time::timeout(CHECK_EVERY, worker.rewire.notified()).await.is_ok();
        }
    }
}
