//! What a lane's owner reports: takeovers, sending and refusals.

use std::sync::{Arc, Once};

use tracing::{debug, error, info, warn};

use super::metrics::{METRICS, labels};
use crate::broker::Version;
use crate::ledger::outbox::Batch;
use crate::message::LaneName;

/// What a new owner made of its predecessor's sending.
#[derive(Clone, Copy, Debug)]
pub enum Takeover {
    /// Nothing was in doubt.
    Clean,
    ByReceipts,
    /// Whatever was unconfirmed goes out again, for this reason.
    Distrusted(&'static str),
}

pub fn lane_taken(lane: &LaneName, takeover: Takeover, broker: &Version) {
    static OLD_BROKER: Once = Once::new();
    if !broker.keeps_receipts() {
        OLD_BROKER.call_once(|| {
            warn!(broker = %broker, "before RabbitMQ 4.0 a killed worker can repeat messages, though it loses none");
        });
    }
    let settled = match takeover {
        Takeover::Clean => "clean",
        Takeover::ByReceipts => "receipts",
        Takeover::Distrusted(why) => {
            warn!(%lane, why, "sending what was unconfirmed again, so some messages may repeat");
            "resent"
        }
    };
    let by = labels([("lane", lane.to_string()), ("settled", settled.to_owned())]);
    METRICS.takeovers.get_or_create(&by).inc();
    info!(%lane, settled, "took a lane");
}

pub fn round_sent(lane: &LaneName, round: &[Arc<Batch>], confirmed: usize) {
    let seconds =
        METRICS.handoff_seconds.get_or_create_owned(&labels([("queue", lane.to_string())]));
    for batch in round {
        seconds.observe(batch.age.now().as_secs_f64());
    }
    messages_sent(lane, confirmed);
}

pub fn messages_sent(lane: &LaneName, count: usize) {
    METRICS.sent.get_or_create(&labels([("lane", lane.to_string())])).inc_by(count as u64);
    debug!(%lane, count, "sent messages");
}

pub fn key_refused(lane: &LaneName, key: &str) {
    warn!(%lane, key, "a consumer's queue refused a message; parking that routing key");
}

pub fn parking_full(lane: &LaneName) {
    warn!(%lane, "too many messages are parked; the lane admits nothing until some are taken or dropped");
}

pub fn resending(lane: &LaneName, messages: i64) {
    if messages > 0 {
        warn!(%lane, messages, "the broker had trouble after all; resending what was settled by receipt");
    }
}

pub fn lane_problem(lane: &str, problem: Option<&str>) {
    match problem {
        Some(problem) => error!(lane, problem, "a lane has a problem; the others go on"),
        None => info!(lane, "a lane's problem is over"),
    }
}
