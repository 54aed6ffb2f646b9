//! One heavy job does not take the others down.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn the_largest_bodies_in_every_queue_fit_under_a_cap_of_256_mib() {
    let gate = Rig::idle(&[]).await;
    let padded = |key: &str, n: u32, mib: usize| {
        let head = format!(
            r#"{{"flow_id":"f","seq":{n},"agent_id":"{n}","command_type":"x","run_id":"{n}","pad":""#
        );
        Message::raw(key, [&head, &"x".repeat((mib << 20) - head.len() - 2), "\"}"].concat())
    };
    for n in 0..6 {
        for key in ["flow.record", "command.request", "flow.finished", "no.such.key"] {
            gate.send(padded(key, n, if n % 2 == 0 { 16 } else { 8 })).await;
        }
    }
    let worker = gate.spawn(&[]);
    let watch = async {
        loop {
            // As a pod's limit does.
            if worker.peak_mib() >= 256 {
                worker.kill();
                panic!("it passed the cap");
            }
            pause(10).await;
        }
    };
    let work = until("every message", async || {
        gate.count("audit").await == 24 && gate.count("outbox").await == 0
    });
    tokio::select! { () = work => {}, never = watch => never }
    println!("peak: {} MiB", worker.peak_mib());
    assert!(worker.peak_mib() < 256);
    assert_eq!(gate.count("dead_letters").await, 15);
}

#[tokio::test]
async fn slow_pages_time_out_and_leave_the_metrics_whole() {
    let gate = Rig::start().await;
    let (worker, mut database) = (gate.worker(), gate.database().await);
    sqlx::raw_sql("BEGIN; LOCK TABLE audit").execute(&mut database).await.unwrap();
    let pages = futures_util::future::join_all([(); 4].map(|()| worker.get("/audit")));
    let scrape = async {
        let waiting = "pg_locks WHERE relation = 'all_audit_groups'::regclass AND NOT granted";
        until("four slow pages", async || gate.count(waiting).await >= 4).await;
        worker.get("/metrics").await.1
    };
    let (pages, metrics) = tokio::join!(pages, scrape);
    assert!(
        metrics.contains("flowgate_open_runs 0") && metrics.contains("flowgate_scrape_complete 1")
    );
    assert!(
        pages.iter().all(|(status, page)| *status == 503 && page.contains("timeout")),
        "{:?}",
        pages[0]
    );

    sqlx::raw_sql("LOCK TABLE dead_letters").execute(&mut database).await.unwrap();
    assert!(worker.get("/metrics").await.1.contains("flowgate_scrape_complete 0"));
}

#[tokio::test]
async fn a_parent_with_thousands_of_flows_is_swept_and_rehearsed_alike() {
    const FLOWS: u32 = 3000;
    let servers = Servers::with(&["redis"]).await;
    let gate = Rig::with(&[
        ("REDIS_URL", &servers.url("REDIS")),
        ("CLEANUP__CONNECTIONS", r#"[{name = "default"}]"#),
        ("CLEANUP__PATTERNS", crate::sweeps::PATTERNS),
        ("CLEANUP__BATCH_SIZE", "700"),
    ])
    .await;
    let child = |n: u32| record("r", "a", json!({"flow_id": format!("sub-{n}")})).under("parent");
    gate.pass((1..=FLOWS).map(child)).await;
    let script = "for n = 1, ARGV[1] + 1 do redis.call('MSET', 'subflow_state:x:sub-' .. n, 1, 'subflow_item:x:sub-' .. n .. ':y', 1) end";
    gate.redis::<()>(&["EVAL", script, "0", &FLOWS.to_string()]);
    let wanted = json!({"runs": FLOWS + 1, "redis_keys_deleted": 3 * FLOWS, "database_entries_deleted": FLOWS});
    assert_has(&gate.json("cleanup f --run parent --dry-run").await[0], wanted.clone());
    assert_has(&gate.json("cleanup f --run parent").await[0], wanted);
    assert_eq!(gate.redis::<Vec<String>>(&["KEYS", "subflow_*"]).len(), 2);
}

#[tokio::test]
async fn cleanups_that_wait_for_their_runs_are_not_read_again_and_again() {
    const RUNS: i64 = 2000;
    let gate = Rig::start().await;
    gate.send_all(
        (0..RUNS)
            .flat_map(|n| [expect(&n.to_string(), json!({"records": 1})), finished(n.to_string())]),
    )
    .await;
    until("every request", async || {
        gate.count("cleanups WHERE started_at IS NOT NULL").await == RUNS
    })
    .await;
    assert_eq!(gate.count("active_cleanups").await, 0);
    gate.send(record("7", "a", json!({}))).await;
    assert_eq!(gate.event("flow.cleaned").await["run_id"], "7");
    assert_eq!(
        [gate.count("active_cleanups").await, gate.count("runs WHERE is_awaited").await],
        [0, RUNS - 1]
    );
}
