//! Steady traffic with short retentions, to show which sizes level off.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sqlx::PgConnection;

use crate::Bench;
use crate::drain::product;
use crate::rig::{Message, PATIENCE, command, finished, status};
use crate::size::table_bytes;

const MINUTES: u32 = 15;
/// A transaction holds a snapshot from the start of the first of these minutes to the end of the last.
const SNAPSHOT: [u32; 2] = [4, 13];
/// A step is a run of 80 records with 20 repeats, and a command.
const STEPS_A_SECOND: u32 = 20;
const TABLES: [&str; 9] = [
    "outbox",
    "audit",
    "slots",
    "memory",
    "runs",
    "cleanups",
    "commands",
    "lanes",
    "unacknowledged",
];
/// Sizes rise and fall within a minute, so each is the greatest of this many samples.
const SAMPLES_A_MINUTE: u32 = 12;

/// Every other run is finished by its producer, and the rest expire.
fn step(number: u32) -> Vec<Message> {
    let run = number.to_string();
    let record =
        |n: u32| product(&run, number * 80 + n % 80, 460).and(json!({"expected": {"records": 80}}));
    let mut messages = Vec::from_iter((0..20).chain(0..80).map(record));
    messages.push(command(&format!("agent-{run}"), "restart").and(json!({"command_id": run})));
    messages.push(status(&run, "completed"));
    messages.extend(number.is_multiple_of(2).then(|| finished(run)));
    messages
}

/// Of each of the tables, and last of the whole schema.
async fn mebibytes(database: &mut PgConnection) -> Vec<f64> {
    let sizes = table_bytes(database, &[&TABLES[..], &[""]].concat()).await;
    sizes.iter().map(|bytes| bytes / f64::from(1 << 20)).collect()
}

pub async fn soak(bench: &Bench) {
    let rig = bench
        .rig(&[
            ("AUDIT__RETENTION", "1m"),
            ("FLOWS__MEMORY", "1m"),
            ("FLOWS__EXPIRE_AFTER", "30s"),
            ("COMMANDS__RETENTION", "1m"),
            ("CLEANUP__INTERVAL", "10s"),
        ])
        .await;
    let (worker, records) = (rig.add_worker().await, Cell::new(0));
    let steps = MINUTES * 60 * STEPS_A_SECOND;
    let publish = async {
        let mut pace = tokio::time::interval(Duration::from_secs(1) / STEPS_A_SECOND);
        for number in 0..steps {
            pace.tick().await;
            rig.send_all(step(number)).await;
        }
    };
    let consume = async {
        while records.get() < steps * 80 {
            let message = rig.next_within(PATIENCE).await.expect("the output has stopped");
            records.set(records.get() + u32::from(message.key == "flow.record"));
        }
    };
    let watch = async {
        let (mut beside, mut database) = (rig.database().await, rig.database().await);
        let started = Instant::now();
        let names = String::from_iter(TABLES.map(|table| format!("{table:>11.10}")));
        println!(
            "  minute records/s  postgres µs  worker MiB  redis keys{names}        all  (MiB)"
        );
        for minute in 1..=MINUTES {
            if minute == SNAPSHOT[0] {
                let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()";
                sqlx::raw_sql(begin).execute(&mut beside).await.unwrap();
            }
            let (records_before, cpu_before) = (records.get(), bench.cpu_seconds(&[])[1]);
            let mut peaks = [0.0_f64; TABLES.len() + 1];
            for sample in (minute - 1) * SAMPLES_A_MINUTE + 1..=minute * SAMPLES_A_MINUTE {
                let due = started + Duration::from_secs(60) * sample / SAMPLES_A_MINUTE;
                tokio::time::sleep_until(due.into()).await;
                for (peak, size) in peaks.iter_mut().zip(mebibytes(&mut database).await) {
                    *peak = peak.max(size);
                }
            }
            let passed = f64::from(records.get() - records_before);
            let micros = (bench.cpu_seconds(&[])[1] - cpu_before) * 1e6 / passed;
            let keys: u64 = rig.redis(&["DBSIZE"]);
            print!(
                "  {minute:>6} {:>9.0} {micros:>12.0} {:>11} {keys:>11}",
                passed / 60.0,
                worker.peak_mib()
            );
            for peak in peaks {
                print!("{peak:>11.1}");
            }
            println!(
                "{}",
                if (SNAPSHOT[0]..=SNAPSHOT[1]).contains(&minute) { "  snapshot held" } else { "" }
            );
            if minute == SNAPSHOT[1] {
                sqlx::raw_sql("COMMIT").execute(&mut beside).await.unwrap();
            }
        }
    };
    tokio::join!(publish, consume, watch);
    let lines = Vec::from_iter(worker.log().lines().flat_map(serde_json::from_str::<Value>));
    let compactions = lines.iter().filter(|line| line["table"].is_string());
    let pauses = Vec::from_iter(compactions.map(|line| line["duration_ms"].as_u64()));
    let (failed, longest) =
        (pauses.iter().filter(|ms| ms.is_none()).count(), pauses.iter().flatten().max());
    println!(
        "  {} compactions, of which {failed} gave up; the longest took {} ms",
        pauses.len(),
        longest.unwrap_or(&0)
    );
    assert_eq!(rig.count("dead_letters").await, 0);
}
