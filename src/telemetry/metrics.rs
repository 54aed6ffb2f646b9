//! The Prometheus registry. No label takes a flow, run, record or agent id.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, Mutex, PoisonError};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::fault::Server;
use crate::ledger::figures::Outstanding;

/// Command types beyond this many share the label `other`.
const COMMAND_TYPES: usize = 50;

type Labels = Vec<(&'static str, Cow<'static, str>)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    pub messages: Counters,
    pub lane_messages: Counters,
    pub dead_letters: Counters,
    pub events: Counters,
    pub sent: Counters,
    pub takeovers: Counters,
    pub batch_seconds: Histograms,
    pub handoff_seconds: Histograms,
    pub cleanup_seconds: Histograms,
    pub cleanup_keys: Counters,
    pub cleanup_rows: Counters,
    pub cleanup_errors: Counters,
    pub queues_lost: Counter,
    skipped: Counters,
    server_up: Family<Labels, Gauge>,
    command_types: Mutex<HashSet<String>>,
    registry: Registry,
}

/// What is read from the servers at each scrape. Every worker reports the same values.
#[derive(Default)]
pub struct Gauges {
    pub ready: bool,
    /// Every server answered in time.
    pub is_complete: bool,
    pub depths: Vec<(String, u32)>,
    /// Each added lane, and whether it has a problem.
    pub lane_problems: Vec<(String, bool)>,
    pub outstanding: Option<Outstanding>,
    pub lanes: Vec<LaneGauges>,
}

/// One lane's outbox.
pub struct LaneGauges {
    pub lane: String,
    pub waiting: i64,
    pub parked: i64,
    pub oldest_seconds: f64,
    pub is_blocked: bool,
}

pub fn labels<T: Into<Cow<'static, str>>, const N: usize>(pairs: [(&'static str, T); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("flowgate");
        let r = &mut registry;
        // From 1 ms to a little over two minutes.
        let seconds = || {
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 18)))
        };
        Self {
            messages: add(r, "messages", "Messages judged", Counters::default()),
            lane_messages: add(
                r,
                "lane_messages",
                "Messages judged in a lane",
                Counters::default(),
            ),
            skipped: add(
                r,
                "command_duplicates",
                "Commands skipped as duplicates",
                Counters::default(),
            ),
            dead_letters: add(
                r,
                "dead_letters",
                "Messages that became dead letters",
                Counters::default(),
            ),
            events: add(r, "events", "Events published", Counters::default()),
            sent: add(
                r,
                "sent_messages",
                "Messages that the broker confirmed",
                Counters::default(),
            ),
            takeovers: add(
                r,
                "takeovers",
                "Times that this worker took a lane",
                Counters::default(),
            ),
            batch_seconds: add(r, "batch_seconds", "From taking a batch to its commit", seconds()),
            handoff_seconds: add(
                r,
                "handoff_seconds",
                "From a batch's admission to the broker's confirm",
                seconds(),
            ),
            cleanup_seconds: add(
                r,
                "cleanup_seconds",
                "From closing the first run to the end of a cleanup",
                seconds(),
            ),
            cleanup_keys: add(
                r,
                "cleanup_keys",
                "Redis keys deleted by cleanups",
                Counters::default(),
            ),
            cleanup_rows: add(r, "cleanup_rows", "Rows deleted by cleanups", Counters::default()),
            cleanup_errors: add(
                r,
                "cleanup_errors",
                "Errors that cleanups met",
                Counters::default(),
            ),
            queues_lost: add(
                r,
                "queues_lost",
                "Times that one of flowgate's queues was found deleted",
                Counter::default(),
            ),
            server_up: add(
                r,
                "server_up",
                "Whether this worker can reach a server",
                Family::default(),
            ),
            command_types: Mutex::default(),
            registry,
        }
    }

    pub fn set_up(&self, server: Server, is_up: bool) {
        self.server_up.get_or_create(&labels([("server", server.as_str())])).set(is_up.into());
    }

    pub fn count_skipped(&self, command_type: &str) {
        // The encoder writes label values as they are.
        let plain = command_type.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
        let mut known = self.command_types.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() < COMMAND_TYPES {
            known.insert(plain.clone());
        }
        let label = if known.contains(&plain) { plain } else { "other".to_owned() };
        self.skipped.get_or_create(&labels([("command_type", label)])).inc();
    }
}

/// The OpenMetrics text for a scrape. A gauge whose server is away is left out rather than stale.
pub fn render(gauges: Gauges) -> Result<String, std::fmt::Error> {
    let mut live = Registry::with_prefix("flowgate");
    live.register(
        "ready",
        "Whether this worker is consuming",
        ConstGauge::new(i64::from(gauges.ready)),
    );
    live.register(
        "scrape_complete",
        "Whether every gauge could be read in time",
        ConstGauge::new(i64::from(gauges.is_complete)),
    );
    let depths = add(
        &mut live,
        "queue_depth",
        "Messages ready in a queue",
        Family::<Labels, Gauge>::default(),
    );
    for (queue, depth) in gauges.depths {
        depths.get_or_create(&labels([("queue", queue)])).set(depth.into());
    }
    let problems = add(
        &mut live,
        "lane_problem",
        "Whether a lane is not as its settings say",
        Family::<Labels, Gauge>::default(),
    );
    for (lane, has_problem) in gauges.lane_problems {
        problems.get_or_create(&labels([("lane", lane)])).set(has_problem.into());
    }
    let mut by_lane = |name, help, value: fn(&LaneGauges) -> f64| {
        let family = add(&mut live, name, help, Family::<Labels, Gauge<f64, AtomicU64>>::default());
        for lane in &gauges.lanes {
            family.get_or_create(&labels([("lane", lane.lane.clone())])).set(value(lane));
        }
    };
    by_lane("outbox_messages", "Messages admitted and not confirmed", |lane| lane.waiting as f64);
    by_lane("parked_messages", "Messages that wait behind a refusal", |lane| lane.parked as f64);
    by_lane("outbox_oldest_seconds", "The age of the oldest unsent message", |lane| {
        lane.oldest_seconds
    });
    by_lane("delivery_blocked", "Whether a lane's delivery is blocked", |lane| {
        lane.is_blocked.into()
    });
    if let Some(now) = gauges.outstanding {
        live.register(
            "open_runs",
            "Runs neither completed nor closed",
            ConstGauge::new(now.open_runs),
        );
        live.register(
            "stalled_runs",
            "Open runs that have stalled",
            ConstGauge::new(now.stalled_runs),
        );
        live.register(
            "stored_dead_letters",
            "Dead letters awaiting an operator",
            ConstGauge::new(now.dead_letters),
        );
        live.register(
            "pending_cleanups",
            "Cleanups requested and not finished",
            ConstGauge::new(now.pending_cleanups),
        );
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode_registry(&mut text, &METRICS.registry)?;
    prometheus_client::encoding::text::encode(&mut text, &live)?;
    Ok(text)
}
