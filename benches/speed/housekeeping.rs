//! Cleanups, and publishing a large file.

use std::io::{BufWriter, Write};
use std::time::Instant;

use serde_json::json;

use crate::drain::{DIRECT, Traffic, drain, fills, product};
use crate::rig::process::peak_mib;
use crate::rig::{Rig, finished, pause};
use crate::{Bench, median};

async fn clean(rig: &Rig, run: &str, records: u32) -> f64 {
    let cleaned = rig.json(&format!("cleanup f --run {run}")).await.remove(0);
    assert_eq!(
        [&cleaned["redis_keys_deleted"], &cleaned["database_entries_deleted"]],
        [records; 2]
    );
    cleaned["duration_ms"].as_f64().unwrap()
}

pub async fn cleanup(bench: &Bench) {
    let rig = bench.rig(&[("FLOWS__MEMORY", "0s")]).await;
    rig.add_worker().await;
    for others in [0, 1_000_000] {
        rig.redis::<()>(&[
            "EVAL",
            "for n = 1, ARGV[1] do redis.call('SET', 'other:' .. n, n) end",
            "0",
            &others.to_string(),
        ]);
        let mut times = Vec::new();
        for round in 0..9 {
            let run = format!("{others}-{round}");
            rig.pass((0..1000).map(|n| product(&run, n, 460))).await;
            times.push(clean(&rig, &run, 1000).await);
        }
        println!("  {:<40} {} ms", format!("1,000 records, {others} other keys"), median(times));
    }
    drop(rig);

    let rig = bench.rig(&[]).await;
    let rate =
        drain(bench, &rig, &Traffic::records("huge", 1_000_000, 100, 0), DIRECT).await.per_second;
    println!(
        "  {:<40} {} ms (admitted at {rate:.0}/s)",
        "a million records",
        clean(&rig, "huge", 1_000_000).await
    );

    let rig = bench.rig(&[]).await;
    rig.add_worker().await;
    rig.send_all(
        (0..10_000)
            .map(|n| product(&n.to_string(), n, 460).and(json!({"expected": {"records": 1}}))),
    )
    .await;
    fills(&rig, 20_000).await;
    let started = Instant::now();
    rig.send_all((0..10_000).map(|n| finished(n.to_string()))).await;
    fills(&rig, 30_000).await;
    println!("  {:<40} {:.1?}", "flow.finished for 10,000 runs", started.elapsed());
}

pub async fn publish(bench: &Bench) {
    for mib in [1, 1024] {
        let (rig, file) = (bench.rig(&[]).await, tempfile::NamedTempFile::new().unwrap());
        let (mut lines, count) = (BufWriter::new(file.as_file()), mib * 1024);
        for n in 0..count {
            writeln!(
                lines,
                "{:<1023}",
                json!({"record_id": n, "price": {"amount": n % 9000}, "text": "x".repeat(960)})
                    .to_string()
            )
            .unwrap();
        }
        lines.flush().unwrap();
        let (started, mut peak) = (Instant::now(), 0);
        let mut child = rig
            .command(&[])
            .args(["publish", "--flow", "f"])
            .arg(file.path())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none() {
            peak = peak_mib(child.id()).unwrap_or(peak);
            pause(5).await;
        }
        let took = started.elapsed();
        assert_eq!(rig.amqp.depth(&rig.name("flows")).await, count + 1);
        println!(
            "  {:<40} {took:.2?}, {:.0}/s, {peak} MiB",
            format!("a {mib} MiB file of 1 KiB lines"),
            f64::from(count) / took.as_secs_f64()
        );
    }
}
