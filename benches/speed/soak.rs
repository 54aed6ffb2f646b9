//! Steady traffic with short retentions, to show which sizes level off.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Bench;
use crate::drain::product;
use crate::rig::{Message, PATIENCE, Rig, command, finished, status};

const MINUTES: u32 = 15;
/// A transaction holds a snapshot from the start of the first of these minutes to the end of the last.
const SNAPSHOT: [u32; 2] = [6, 9];
/// A step is a run of 80 records with 20 repeats, and a command.
const STEPS_A_SECOND: u32 = 20;
const TABLES: [&str; 7] = ["outbox", "audit_rows", "slots", "memory", "runs", "commands", "lanes"];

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

async fn mebibytes(rig: &Rig, table: &str) -> String {
    let size = format!(
        "SELECT round(sum(pg_total_relation_size(relid)) / 1048576, 1)::text
        FROM (SELECT relid FROM pg_partition_tree('{table}') UNION SELECT '{table}'::regclass) AS parts"
    );
    rig.texts(&size).await.remove(0)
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
        let (mut beside, started) = (rig.database().await, Instant::now());
        let names = String::from_iter(TABLES.map(|table| format!("{table:>11}")));
        println!("  minute records/s  postgres µs  worker MiB  redis keys{names}  (MiB)");
        for minute in 1..=MINUTES {
            if minute == SNAPSHOT[0] {
                let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()";
                sqlx::raw_sql(begin).execute(&mut beside).await.unwrap();
            }
            let (records_before, cpu_before) = (records.get(), bench.cpu_seconds(&[])[1]);
            tokio::time::sleep_until((started + Duration::from_secs(60) * minute).into()).await;
            let passed = f64::from(records.get() - records_before);
            let micros = (bench.cpu_seconds(&[])[1] - cpu_before) * 1e6 / passed;
            let keys: u64 = rig.redis(&["DBSIZE"]);
            print!(
                "  {minute:>6} {:>9.0} {micros:>12.0} {:>11} {keys:>11}",
                passed / 60.0,
                worker.peak_mib()
            );
            for table in TABLES {
                print!("{:>11}", mebibytes(&rig, table).await);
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
    assert_eq!(rig.count("dead_letters").await, 0);
}
