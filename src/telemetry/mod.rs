//! Everything that flowgate reports. Each function is one event: its log line and its metric.
//!
//! Users' text goes into fields and never into a message, so that the formatter quotes it.

mod delivery;
mod metrics;
mod traces;

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use tracing::{debug, error, info, warn};
use tracing_subscriber::EnvFilter;

pub use delivery::*;
pub use metrics::{Gauges, LaneGauges, render};
pub use traces::Traces;

use self::metrics::{METRICS, labels};
use crate::fault::{Fault, Server};
use crate::ledger::cleanups::Cleanup;
use crate::message::Kind;
use crate::message::event::{Event, Skipped};
use crate::rules::{CommandSettings, Decision, LogLevel};

/// Logs to standard error: readable on a terminal, JSON otherwise.
pub fn init_logs(filter: &str) {
    // The libraries log what flowgate already reports with its context.
    let filter =
        EnvFilter::new(format!("lapin=off,sqlx=error,redis=off,amq_protocol_tcp=off,{filter}"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false);
    let logs = logs.log_internal_errors(false);
    if std::io::stderr().is_terminal() {
        logs.init()
    } else {
        logs.json().flatten_event(true).init()
    }
}

/// One message of a batch.
pub struct Admitted<'a> {
    pub lane: &'a str,
    pub kind: Option<Kind>,
    pub decision: &'a Decision,
    pub traceparent: Option<&'a str>,
}

pub fn messages_judged<'a>(messages: impl Iterator<Item = Admitted<'a>>, started: SystemTime) {
    let (mut counts, mut letters) = (HashMap::new(), HashMap::new());
    for message in messages {
        *counts
            .entry((message.lane, Kind::word(message.kind), message.decision.outcome().as_str()))
            .or_insert(0) += 1;
        if let Decision::DeadLetter(refusal) = message.decision {
            letters.entry(refusal.reason.as_str()).or_insert((0, refusal)).0 += 1;
        }
        traces::record(&message, started);
    }
    for (&(lane, kind, outcome), &count) in &counts {
        METRICS
            .messages
            .get_or_create(&labels([("kind", kind), ("outcome", outcome)]))
            .inc_by(count);
        let by_lane = labels([("lane", lane.to_owned()), ("outcome", outcome.to_owned())]);
        METRICS.lane_messages.get_or_create(&by_lane).inc_by(count);
    }
    for (reason, (count, first)) in letters {
        METRICS.dead_letters.get_or_create(&labels([("reason", reason)])).inc_by(count);
        warn!(count, reason, first = first.to_string(), "stored dead letters");
    }
}

pub fn batch_admitted(queue: &str, messages: usize, started: SystemTime) {
    let seconds = seconds_since(started);
    METRICS.batch_seconds.get_or_create(&labels([("queue", queue.to_owned())])).observe(seconds);
    debug!(queue, messages, seconds, "admitted a batch");
}

pub fn event_published(event: &Event, settings: &CommandSettings) {
    METRICS.events.get_or_create(&labels([("event", event.name())])).inc();
    match event {
        Event::FlowCompleted(run) => {
            let (records, pages) = (run.progress.records.seen, run.progress.pages.seen);
            info!(
                flow_id = run.flow_id,
                run_id = run.run_id,
                records,
                pages,
                forced = run.forced,
                "run completed"
            );
        }
        Event::SubflowCompleted(run) => {
            debug!(flow_id = run.flow_id, run_id = run.run_id, "subflow completed")
        }
        Event::FlowStalled(run) => warn!(flow_id = run.flow_id, run_id = run.run_id, "run stalled"),
        Event::CommandSkipped(skipped) => command_skipped(settings.skip_log_level, skipped),
        Event::CommandTimedOut(command) => {
            warn!(
                command_id = command.command_id,
                agent_id = command.agent_id,
                "command timed out"
            );
        }
        Event::FlowCleaned(_) | Event::Answer(_) => {}
    }
}

fn command_skipped(level: LogLevel, skipped: &Skipped) {
    let Skipped { agent_id, command_type, duplicate_of, rule, .. } = skipped;
    METRICS.count_skipped(command_type);
    macro_rules! log {
        ($level:ident) => {
            $level!(agent_id, command_type, duplicate_of, rule, "skipped a duplicate command")
        };
    }
    match level {
        LogLevel::Off => {}
        LogLevel::Debug => log!(debug),
        LogLevel::Info => log!(info),
        LogLevel::Warn => log!(warn),
        LogLevel::Error => log!(error),
    }
}

pub fn cleanup_finished(cleanup: &Cleanup) {
    let by_trigger = labels([("trigger", cleanup.trigger.as_str())]);
    METRICS.cleanup_seconds.get_or_create(&by_trigger).observe(cleanup.duration_ms as f64 / 1000.0);
    METRICS.cleanup_keys.get_or_create(&by_trigger).inc_by(cleanup.keys_deleted.unsigned_abs());
    METRICS.cleanup_rows.get_or_create(&by_trigger).inc_by(cleanup.rows_deleted.unsigned_abs());
    METRICS.cleanup_errors.get_or_create(&by_trigger).inc_by(cleanup.errors.len() as u64);
    info!(
        trigger = cleanup.trigger.as_str(),
        flow_id = cleanup.flow_id,
        run_id = cleanup.run_id,
        runs = cleanup.runs,
        keys_deleted = cleanup.keys_deleted,
        rows_deleted = cleanup.rows_deleted,
        patterns_scanned = cleanup.patterns_scanned,
        patterns_empty = cleanup.patterns_empty,
        duration_ms = cleanup.duration_ms,
        errors = (!cleanup.errors.is_empty()).then(|| cleanup.errors.join("; ")),
        "cleaned up"
    );
}

pub fn audit_partition_expired(partition: i32, is_dropped: bool) {
    if is_dropped {
        info!(partition, "dropped an expired partition of the audit trail");
    } else {
        warn!(
            partition,
            "a long transaction keeps an expired partition of the audit trail from being dropped"
        );
    }
}

/// Batches that needed the table waited for about as long.
pub fn table_compacted(table: &str, rows: u64, took: Duration) {
    let duration_ms = took.as_millis() as u64;
    info!(table, rows, duration_ms, "compacted a table that a long transaction keeps vacuum from");
}

/// With no table, it was the look for those that need it.
pub fn compaction_failed(table: Option<&str>, fault: &Fault) {
    warn!(table, error = fault.to_string(), "could not compact; will try again");
}

pub fn compaction_abandoned() {
    warn!("ended a compaction whose worker had gone silent");
}

pub fn queue_lost(queue: &str) {
    METRICS.queues_lost.inc();
    error!(queue, "a queue was deleted, and any messages in it are lost; declaring it again");
}

pub fn task_failed(task: &str, fault: &Fault) {
    if let Fault::Away(server, _) = fault {
        METRICS.set_up(*server, false);
    }
    warn!(task, error = fault.to_string(), "will try again");
}

pub fn task_working(task: &str, had_failed: bool, is_ready: bool) {
    if had_failed {
        info!(task, "working again");
    }
    if is_ready {
        METRICS.set_up(Server::RabbitMq, true);
        METRICS.set_up(Server::Postgres, true);
        info!("ready");
    }
}

/// Logs only a change, and only for Redis: the others' outages are their tasks' to report.
pub fn server_health(server: Server, fault: Option<&Fault>) {
    static REDIS_IS_AWAY: AtomicBool = AtomicBool::new(false);
    METRICS.set_up(server, fault.is_none());
    if server == Server::Redis && REDIS_IS_AWAY.swap(fault.is_some(), Relaxed) != fault.is_some() {
        match fault {
            Some(fault) => warn!(error = fault.to_string(), "working without Redis"),
            None => info!("Redis is back"),
        }
    }
}

fn seconds_since(time: SystemTime) -> f64 {
    time.elapsed().unwrap_or_default().as_secs_f64()
}
