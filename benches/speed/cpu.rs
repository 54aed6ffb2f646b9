//! Processor time by process, which says who a rate is limited by.

use std::fs;

/// Seconds that a process has spent, with those of its children that have ended.
pub fn seconds(id: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

/// The same, with its living descendants. This reads a file for each thread.
fn family_seconds(id: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let children = threads
        .map(|thread| fs::read_to_string(thread.path().join("children")).unwrap_or_default());
    seconds(id)
        + String::from_iter(children)
            .split_whitespace()
            .map(|child| family_seconds(child.parse().unwrap()))
            .sum::<f64>()
}

/// Microseconds for each message, between two readings of [`cpu_seconds`](crate::Bench::cpu_seconds).
pub fn micros_each(before: [f64; 4], after: [f64; 4], messages: f64) -> [f64; 4] {
    std::array::from_fn(|i| (after[i] - before[i]) * 1e6 / messages)
}

impl crate::Bench {
    /// For the broker, PostgreSQL, Redis, and these workers together.
    pub fn cpu_seconds(&self, workers: &[u32]) -> [f64; 4] {
        let [broker, postgres, redis] = ["rabbitmq", "postgres", "redis"].map(|name| {
            let record =
                fs::read_to_string(self.servers.dir().join(format!("{name}.pid"))).unwrap();
            family_seconds(record.split(' ').next().unwrap().parse().unwrap())
        });
        [broker, postgres, redis, workers.iter().copied().map(seconds).sum()]
    }
}
