//! Checks that each added lane is as its settings say, and that none has been left behind.

use super::{Level, Report};
use crate::ops::{LaneView, counted};

pub fn check(lanes: &[LaneView], report: &mut Report) {
    for partitions in lanes.chunk_by(|a, b| a.lane == b.lane) {
        let first = &partitions[0];
        let messages: i64 =
            partitions.iter().map(|view| i64::from(view.backlog) + view.outbox).sum();
        let (name, waiting) = (&first.lane, counted(messages.unsigned_abs(), "message"));
        match (&first.problem, first.in_settings) {
            (Some(problem), true) => {
                let fix = "mend that; the workers try again every 5 s";
                report.add("lanes", Level::Fail, format_args!("lane {name}: {problem}"), fix);
            }
            (Some(_), false) => {
                let detail =
                    format_args!("lane {name} is in no worker's settings, and has {waiting}");
                report.add(
                    "lanes",
                    Level::Fail,
                    detail,
                    "put it back in the settings until they are through",
                );
            }
            (None, false) => {
                let detail = format_args!(
                    "lane {name} is in no worker's settings, and still takes messages"
                );
                report.add(
                    "lanes",
                    Level::Warn,
                    detail,
                    &format!("run `flowgate lanes remove {name}`"),
                );
            }
            (None, true) => {}
        }
    }
}
