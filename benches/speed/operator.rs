//! Every list, look-up and page, over 5 million audit rows and 100,000 dead letters.

use std::time::Instant;

use serde_json::json;

use crate::drain::{fills, product};
use crate::history::fill_audit;
use crate::rig::{Rig, expect, until};
use crate::{Bench, median};

/// A month: 20,000 small runs, one of a million records with gaps, and 500,000 commands.
const HISTORY: &str = "
    INSERT INTO runs (key, flow_id, run_id, keys, started_at, completed_at)
        SELECT md5(n::text)::uuid, 'flow-' || n % 20, 'run-' || n, 175, now() - n * interval '2 minutes', CASE WHEN n % 10 > 0 THEN now() END
        FROM generate_series(0, 19999) AS n;
    INSERT INTO slots SELECT key, gen_random_uuid(), 'rsn'::bytea || int8send(n)
        FROM runs, generate_series(1::bigint, 1000000) AS n WHERE run_id = 'big' AND n % 300000 > 0;
    INSERT INTO commands SELECT 'command-' || n, 'agent-' || n % 5000, 'task-' || n % 7, gen_random_uuid(), NULL, 'completed', now() - n * interval '5 s', now()
        FROM generate_series(1, 500000) AS n;
    INSERT INTO tallies SELECT 'traffic', date_trunc('minute', now()) - n * interval '1 minute', name, 90, 20, now(), now()
        FROM generate_series(5, 43200) AS n, unnest('{flows,commands}'::text[]) AS name;
    INSERT INTO tallies SELECT dimension, date_trunc('hour', now()) - n * interval '1 hour', dimension || '-' || (n * 100 + i) % names, 90, 20, now(), now()
        FROM generate_series(1, 720) AS n, (VALUES ('flow', 20), ('command_type', 7), ('agent', 5000)) AS d (dimension, names),
            generate_series(1, least(names, 500)) AS i";

/// Their audit rows, and those of one id with 50,000 updates.
const AUDIT: &str = "
    SELECT 'record', CASE WHEN n > 200000 AND n % 5 = 0 THEN 'duplicate' ELSE 'forwarded' END,
        CASE WHEN n > 200000 AND n % 5 = 0 THEN 'unchanged' ELSE 'new' END, 'sku-' || n % 70000, md5(n::text)::uuid,
        'flow-' || n / 175 % 20, 'run-' || n / 175, NULL, NULL, md5((n / 175)::text)::uuid
    FROM generate_series(0, 3499999) AS n
    UNION ALL SELECT 'record', 'forwarded', 'new', 'big-' || n, NULL, 'f', 'big', NULL, NULL, key
        FROM runs, generate_series(1, 1000000) AS n WHERE run_id = 'big'
    UNION ALL SELECT 'command', 'forwarded', 'new', id, NULL, NULL, NULL, agent_id, command_type, NULL FROM commands
    UNION ALL SELECT 'record', CASE WHEN n < 50000 THEN 'forwarded' ELSE 'duplicate' END,
        CASE WHEN n < 50000 THEN 'update' ELSE 'same_slot' END, 'hot', md5((n % 50000)::text)::uuid, 'f', 'big', NULL, NULL, key
    FROM runs, generate_series(0, 50049) AS n WHERE run_id = 'big'";

const COMMANDS: [&str; 25] = [
    "dlq list",
    "dlq list --summary",
    "dlq list --reason invalid --flow f --since 1h",
    "dlq list --reason rejected",
    "dlq show 50000",
    "audit",
    "audit --id sku-35",
    "audit --id absent",
    "audit --id hot",
    "audit --since 1h --counted --outcome duplicate",
    "forget --flow f --id #7 --dry-run",
    "erase --id sku-35 --dry-run",
    "audit --flow flow-3",
    "audit --run run-77",
    "audit --flow f --run big",
    "audit --agent agent-9",
    "runs list",
    "runs list --state stalled",
    "runs show f big",
    "runs show f bad",
    "commands list --type task-3",
    "commands list --status failed",
    "commands show command-77",
    "stats",
    "stats --since 30d",
];
const PAGES: [&str; 13] = [
    "/",
    "/?since=7d",
    "/runs",
    "/run?flow_id=f&run_id=big",
    "/commands",
    "/audit",
    "/audit?flow=flow-3",
    "/audit?id=sku-35",
    "/cleanups",
    "/dead-letters",
    "/dead-letters/50000",
    "/api/dead-letters",
    "/metrics",
];

async fn time(name: &str, mut ask: impl AsyncFnMut()) {
    let mut times = Vec::new();
    for _ in 0..3 {
        let started = Instant::now();
        ask().await;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    println!("  {name:<50} {:>5.0} ms", median(times));
}

async fn letters_reach(rig: &Rig, count: i64) {
    until("dead letters", async || rig.count("dead_letters").await == count).await;
}

pub async fn operator(bench: &Bench) {
    let rig = bench.rig(&[]).await;
    let worker = rig.add_worker().await;
    rig.send(expect("big", json!({"records": 1_000_000}))).await;
    rig.send(expect("bad", json!({"records": 90_000}))).await;
    rig.send_all((0..90_000).map(|n| product("bad", n, 460).and(json!({"record_id": 0.5})))).await;
    letters_reach(&rig, 90_000).await;
    rig.sql(HISTORY).await;
    fill_audit(&rig, AUDIT).await;
    rig.delete_sink().await;
    rig.send_all((0..10_000).map(|n| product("unheard", n, 460))).await;
    letters_reach(&rig, 100_000).await;
    rig.bind_sink().await;
    rig.sql("VACUUM ANALYZE").await;
    for words in COMMANDS {
        time(words, async || drop(rig.cli(words).await.expect(0))).await;
    }
    for path in PAGES {
        time(path, async || assert_eq!(worker.get(path).await.0, 200)).await;
    }
    let started = Instant::now();
    rig.cli("dlq replay --reason unroutable").await.expect(0);
    fills(&rig, 10_000).await;
    println!("  {:<50} {:>5.2?}", "replay 10,000 letters", started.elapsed());
}
