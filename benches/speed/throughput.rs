//! Backlogs of every shape.

use std::time::Duration;

use serde_json::json;

use crate::Bench;
use crate::drain::*;
use crate::history::fill_audit;
use crate::rig::proxy::Proxy;
use crate::rig::{command, expect};

const CEILING: Contender<'_> = Contender::Baseline("ceiling");

pub async fn headline(bench: &Bench) {
    let entries: [Entry<'_>; 4] = [
        ("textbook", &[], TEXTBOOK),
        ("exact", &[], EXACT),
        ("direct", &[], DIRECT),
        ("ceiling", &[], CEILING),
    ];
    bench.compare(&Traffic::headline(), &entries).await;
}

/// Eight types for each of 5,000 agents. A fifth of the requests repeat one from a round before.
pub async fn commands(bench: &Bench) {
    let rounds = [0, 1, 2, 3, 0, 4, 5, 6, 2, 7];
    let messages = rounds.iter().flat_map(|kind| {
        (0..5000).map(move |agent| command(&format!("agent-{agent}"), &format!("task-{kind}")))
    });
    let traffic =
        Traffic { exchange: "in", messages: messages.collect(), forwarded: 40_000, events: 10_000 };
    bench
        .compare(
            &traffic,
            &[
                ("count-then-insert", &[], Contender::Baseline("count-then-insert")),
                ("flowgate", &[], EXACT),
            ],
        )
        .await;
}

pub async fn shapes(bench: &Bench) {
    let small_runs = |parent: Option<&str>| {
        let line =
            |n: u32| product(&(n / 5).to_string(), n, 460).and(json!({"expected": {"records": 5}}));
        let messages = (0..50_000)
            .map(|n| parent.into_iter().fold(line(n), |line, parent| line.under(parent)));
        Traffic { exchange: "in", messages: messages.collect(), forwarded: 50_000, events: 10_000 }
    };
    for (name, traffic) in [
        ("100 bytes", Traffic::records("r", 50_000, 100, 20)),
        ("100 KiB", Traffic::records("r", 4000, 100 << 10, 20)),
        ("no duplicates", Traffic::records("r", 50_000, 460, 0)),
        ("95% duplicates", Traffic::records("r", 50_001, 460, 95)),
        ("10,000 small runs", small_runs(None)),
        ("10,000 subflows", small_runs(Some("parent"))),
    ] {
        println!(" {name}");
        bench
            .compare(
                &traffic,
                &[("textbook", &[], TEXTBOOK), ("exact", &[], EXACT), ("direct", &[], DIRECT)],
            )
            .await;
    }
}

/// A second run with nothing changed.
pub async fn rerun(bench: &Bench) {
    let (first, mut second) = (Traffic::headline(), Traffic::records("morning", 100_000, 460, 20));
    second.messages.push(expect("morning", json!({"records": second.forwarded})));
    (second.forwarded, second.events) = (0, 1);
    let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
    for _ in 0..bench.rounds {
        let rig = bench.rig(&[]).await;
        firsts.push(drain(bench, &rig, &first, EXACT).await);
        seconds.push(drain(bench, &rig, &second, EXACT).await);
    }
    report([("first", firsts), ("second", seconds)]);
}

/// 2 ms more for each round trip to each server. The proxies run on the same cores.
pub async fn distance(bench: &Bench) {
    let delayed =
        async |server| Proxy::delaying(&bench.servers.url(server), Duration::from_millis(2)).await;
    let (amqp, redis, database) =
        (delayed("AMQP").await, delayed("REDIS").await, delayed("DATABASE").await);
    let far =
        [("AMQP_URL", &*amqp.url), ("REDIS_URL", &redis.url), ("DATABASE_URL", &database.url)];
    let entries = [("textbook", &far[..], TEXTBOOK), ("exact", &[], Contender::Flowgate(&far))];
    bench.compare(&Traffic::headline(), &entries).await;
}

/// The same flow has run before, with ids that interleave with the new ones.
pub async fn stored(bench: &Bench) {
    let full = bench.rig(&[]).await;
    let flow = flowgate::message::RunName::flow_key("f");
    full.sql(&format!(
        "CREATE VIEW past AS SELECT n, md5((n / 100000)::text)::uuid AS run, gen_random_uuid() AS item,
            'sku-' || lpad(to_hex(n * 1073), 8, '0') || 'o' AS id FROM generate_series(1::bigint, 4000000) AS n;
        INSERT INTO slots SELECT run, item, 'rsn'::bytea || int8send(n) FROM past WHERE n <= 3000000;
        INSERT INTO memory SELECT '{flow}', item, item, now(), now() + interval '7 days', ('rit' || id)::bytea FROM past WHERE n % 4 > 0"
    ))
    .await;
    let audit =
        "SELECT 'record', 'forwarded', 'new', id, item, 'f', 'old', NULL, NULL, run FROM past";
    fill_audit(&full, audit).await;
    full.sql("VACUUM ANALYZE").await;
    let (mut empties, mut fulls) = (Vec::new(), Vec::new());
    for round in 0..bench.rounds {
        let mut traffic = Traffic::records(&round.to_string(), 100_000, 460, 20);
        traffic.messages = traffic
            .messages
            .into_iter()
            .map(|record| record.and(json!({"in_stock": round})))
            .collect();
        empties.push(drain(bench, &bench.rig(&[]).await, &traffic, EXACT).await);
        fulls.push(drain(bench, &full, &traffic, EXACT).await);
    }
    report([("empty database", empties), ("10 million rows stored", fulls)]);
}
