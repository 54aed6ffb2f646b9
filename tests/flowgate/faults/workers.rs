//! Workers that are killed, frozen or cut off.

use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use super::{two_workers, work_goes_on};
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

pub async fn kill_at_random(gate: &Rig, kills: u32, seed: u64) {
    kill_at_random_in(gate, "flows", kills, seed).await;
}

/// Kills one of three workers at seeded moments. Two kills in three hit the owner of the lane
/// while it is at work. The others hit anyone, perhaps while it starts or takes a lane over.
pub async fn kill_at_random_in(gate: &Rig, lane: &str, kills: u32, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut workers = Vec::from_iter((0..3).map(|_| gate.spawn(&[])));
    let mut database = gate.database().await;
    for _ in 0..kills {
        let mut victim = rng.usize(..workers.len());
        if rng.u32(..3) > 0 {
            victim = owner_at_work(gate, lane, &mut database, &workers).await;
            pause(rng.u64(..150)).await;
        } else {
            pause(rng.u64(..300)).await;
        }
        workers[victim].kill();
        workers[victim] = gate.spawn(&[]);
    }
    gate.workers.lock().unwrap().extend(workers);
}

/// Waits until one of the workers owns the lane and has admitted something, and says which.
async fn owner_at_work(
    gate: &Rig,
    lane: &str,
    database: &mut PgConnection,
    workers: &[Worker],
) -> usize {
    let select = format!(
        "SELECT split_part(host, ':', 2), written FROM {0}.lanes JOIN {0}.workers ON id = owner WHERE name = '{lane}'",
        gate.ns
    );
    let mut first_seen = None;
    let at_work = async || {
        let row = database.fetch_optional(AssertSqlSafe(select.as_str())).await.unwrap()?;
        let (pid, written): (String, i64) = (row.get(0), row.get(1));
        let owner = workers.iter().position(|worker| worker.id().to_string() == pid)?;
        (written > *first_seen.get_or_insert(written)).then_some(owner)
    };
    eventually("an owner at work", at_work).await
}

async fn survives_kills(load: Load, kills: u32) {
    let gate = Rig::idle(&[]).await;
    gate.bind_classic().await;
    let published = gate.under_load(load, kill_at_random(&gate, kills, kills.into())).await;
    gate.assert_exact(&published).await;
    let settled = gate.count("(SELECT DISTINCT term FROM receipted) AS terms").await;
    println!("{kills} kills; {settled} takeovers settled messages by receipt");
}

#[tokio::test]
async fn sigkill_at_random_loses_and_repeats_nothing() {
    survives_kills(Load::default(), 25).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_thousand_kills() {
    survives_kills(Load { run_size: 8000, per_second: 3000 }, 1000).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn thirty_kills_at_full_speed_in_one_run_of_300_000_messages() {
    let gate = Rig::idle(&[]).await;
    let published = gate.preload(Load { run_size: 240_000, ..Load::default() }, 300_000).await;
    let (mut rng, mut workers) = (fastrand::Rng::with_seed(60), [gate.spawn(&[]), gate.spawn(&[])]);
    let mut database = gate.database().await;
    let forwarded = async || {
        gate.texts("SELECT coalesce(max(keys), 0)::text FROM runs").await[0].parse::<u32>().unwrap()
    };
    for _ in 0..30 {
        let owner = owner_at_work(&gate, "flows", &mut database, &workers).await;
        pause(rng.u64(..40)).await;
        workers[owner].kill();
        workers[owner] = gate.spawn(&[]);
    }
    assert!(forwarded().await < 240_000, "the run ended before the kills did");
    gate.workers.lock().unwrap().extend(workers);
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn twenty_five_kills_with_the_same_messages_prefetched() {
    let gate = Rig::idle(&[]).await;
    let published = gate.preload(Load::default(), 1000).await;
    let redis = Proxy::to(&gate.env["REDIS_URL"]).await;
    for _ in 0..25 {
        // Between `SET NX` and the commit. The probe's `SET` has no `PX` of its own.
        redis.arm(Trap { after: &[b"\r\nPX\r\n"], arrives: true });
        let victim = gate.spawn(&[("REDIS_URL", &redis.url)]);
        redis.sprung().await;
        victim.kill();
    }
    gate.add_worker().await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn the_others_go_on_while_a_worker_is_frozen() {
    let gate = two_workers(&[]).await;
    let frozen = gate.worker();
    let freeze = async {
        frozen.signal("STOP");
        let is_loud = async || gate.cli("doctor").await.out.contains("has been silent");
        let frozen_at = std::time::Instant::now();
        until("doctor to fail", is_loud).await;
        assert!(frozen_at.elapsed().as_secs() < 10);
        until("the lanes to be taken from it", async || !is_loud().await).await;
        work_goes_on(&gate).await;
        frozen.signal("CONT");
        frozen.ready().await;
    };
    gate.assert_exact(&gate.under_load(Load::at(1500), freeze).await).await;
}

/// A worker whose every connection goes through a proxy. It starts first, so it owns the flows lane.
async fn behind_proxies() -> (Rig, Worker, [Proxy; 3]) {
    let gate = Rig::idle(&[]).await;
    let to = |name: &str| Proxy::to(&gate.env[name]);
    let proxies = [to("AMQP_URL").await, to("DATABASE_URL").await, to("REDIS_URL").await];
    let worker = gate.spawn(&[
        ("AMQP_URL", &proxies[0].url),
        ("DATABASE_URL", &proxies[1].url),
        ("REDIS_URL", &proxies[2].url),
    ]);
    worker.ready().await;
    gate.add_worker().await;
    gate.workers.lock().unwrap().push(worker.clone());
    (gate, worker, proxies)
}

#[tokio::test]
async fn a_worker_outlives_cut_connections() {
    let (gate, worker, proxies) = behind_proxies().await;
    let cuts = async {
        for proxy in proxies.iter().cycle().take(9) {
            proxy.cut();
            pause(300).await;
        }
        worker.ready().await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), cuts).await).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_worker_outlives_black_holes_and_the_others_go_on() {
    for (which, server) in [(0, "RabbitMQ"), (1, "PostgreSQL")] {
        let (gate, worker, proxies) = behind_proxies().await;
        let black_hole = async {
            proxies[which].black_hole();
            worker.unready(server).await;
            work_goes_on(&gate).await;
            proxies[which].heal();
            worker.ready().await;
        };
        gate.assert_exact(&gate.under_load(Load::at(1500), black_hole).await).await;
    }
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn sigterm_inside_a_black_hole_ends_in_time() {
    let (gate, worker, proxies) = behind_proxies().await;
    gate.workers.lock().unwrap().pop();
    let stop = async {
        proxies.iter().for_each(Proxy::black_hole);
        pause(200).await;
        worker.terminate().await;
    };
    gate.assert_exact(&gate.under_load(Load::at(1500), stop).await).await;
}
