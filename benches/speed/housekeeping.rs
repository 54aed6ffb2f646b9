//! Cleanups, and publishing a large file.

use std::io::{BufWriter, Write};
use std::time::Instant;

use serde_json::json;

use crate::drain::{DIRECT, Traffic, drain, fills, product};
use crate::rig::process::peak_mib;
use crate::rig::{Rig, expect, finished, pause, until};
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
    let unknown = |n: u32| finished(n.to_string()).and(json!({"abort": true}));
    for (name, requests, then) in [
        ("runs", Vec::from_iter((0..10_000).map(|n| finished(n.to_string()))), 30_000),
        ("unknown runs", Vec::from_iter((10_000..20_000).map(unknown)), 40_000),
    ] {
        let (before, started) = (bench.cpu_seconds(&[])[1], Instant::now());
        rig.send_all(requests).await;
        fills(&rig, then).await;
        println!(
            "  {:<40} {:.1?}, and {:.0} µs of PostgreSQL for each",
            format!("flow.finished for 10,000 {name}"),
            started.elapsed(),
            (bench.cpu_seconds(&[])[1] - before) * 1e6 / 10_000.0
        );
    }
}

async fn timed<T>(name: &str, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let result = work.await;
    println!("  {name:<40} {:.1?}", started.elapsed());
    result
}

/// Cleanups whose cost could grow faster than their runs do.
pub async fn many_runs(bench: &Bench) {
    let patterns = r#"["flow:{flow_id}:start_time", "flow:{flow_id}:run:{run_id}:*", "subflow_state:*:{flow_id}", "subflow_item:*:{flow_id}:*"]"#;
    let rig = bench
        .rig(&[("CLEANUP__CONNECTIONS", r#"[{name = "own"}]"#), ("CLEANUP__PATTERNS", patterns)])
        .await;
    rig.add_worker().await;
    let subflow =
        |n| product("r", n, 100).and(json!({"flow_id": format!("sub-{n}")})).under("parent");
    rig.send_all((0..50_000).map(subflow)).await;
    fills(&rig, 50_000).await;
    let keys = "for n = 0, 49999 do redis.call('MSET', 'subflow_state:x:sub-' .. n, 1, 'subflow_item:x:sub-' .. n .. ':y', 1) end";
    rig.redis::<()>(&["EVAL", keys, "0"]);
    timed("50,000 swept flows, as a dry run", rig.json("cleanup f --run parent --dry-run")).await;
    let cleaned = timed("50,000 swept flows", rig.json("cleanup f --run parent")).await;
    assert_eq!(cleaned[0]["redis_keys_deleted"], 150_000);
    drop(rig);

    for chains in [200, 2000] {
        let rig = bench.rig(&[]).await;
        rig.add_worker().await;
        let link = |n: u32| match (product(&n.to_string(), n, 100), n % 17) {
            (top, 0) => top,
            (below, _) => below.under(&(n - 1).to_string()),
        };
        rig.send_all((0..chains * 17).map(link)).await;
        fills(&rig, chains * 17).await;
        timed(&format!("{} runs in 16-deep chains", chains * 17), rig.json("cleanup f")).await;
    }

    let rig = bench.rig(&[]).await;
    let worker = rig.add_worker().await;
    let unfinished =
        |n: u32| [expect(&n.to_string(), json!({"records": 1})), finished(n.to_string())];
    rig.send_all((0..50_000).flat_map(unfinished)).await;
    until("the requests", async || {
        rig.count("cleanups WHERE started_at IS NOT NULL").await == 50_000
    })
    .await;
    rig.sql("VACUUM ANALYZE").await;
    let before = bench.cpu_seconds(&[])[1];
    let waited = Instant::now();
    crate::lanes::idle_cost("50,000 cleanups that wait", &worker).await;
    let share = (bench.cpu_seconds(&[])[1] - before) / waited.elapsed().as_secs_f64();
    println!("  {:<40} {:.2}% of a core", "PostgreSQL meanwhile", share * 100.0);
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
