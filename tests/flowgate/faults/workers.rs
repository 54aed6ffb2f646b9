//! Workers that are killed, frozen or cut off.

use super::{two_workers, work_goes_on};
use crate::rig::checker::Load;
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

/// Kills one of three workers at seeded moments, some of them while it is still starting.
pub async fn kill_at_random(gate: &Rig, kills: u32, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut workers = Vec::from_iter((0..3).map(|_| gate.spawn(&[])));
    for _ in 0..kills {
        pause(rng.u64(20..400)).await;
        let victim = rng.choice(&mut workers).unwrap();
        victim.kill();
        *victim = gate.spawn(&[]);
    }
    gate.workers.lock().unwrap().extend(workers);
}

async fn survives_kills(load: Load, kills: u32) {
    let gate = Rig::idle(&[]).await;
    let published = gate.under_load(load, kill_at_random(&gate, kills, kills.into())).await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn sigkill_at_random_loses_and_repeats_nothing() {
    survives_kills(Load::default(), 25).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_thousand_kills() {
    survives_kills(Load { run_size: 8000, ..Load::default() }, 1000).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn sixty_kills_in_one_run_of_200_000_messages() {
    let gate = Rig::idle(&[]).await;
    let published = gate.preload(Load { run_size: 160_000, ..Load::default() }, 200_000).await;
    // Each kill waits for its share of the run, so that all of them fall within it.
    let (mut rng, mut workers) = (fastrand::Rng::with_seed(60), [gate.spawn(&[]), gate.spawn(&[])]);
    let forwarded = async || {
        gate.texts("SELECT coalesce(max(keys), 0)::text FROM runs").await[0].parse::<u32>().unwrap()
    };
    for kill in 0..60 {
        until("progress", async || forwarded().await >= kill * 1500).await;
        pause(rng.u64(..40)).await;
        let victim = rng.choice(&mut workers).unwrap();
        victim.kill();
        *victim = gate.spawn(&[]);
    }
    assert!(forwarded().await < 160_000, "the run ended before the kills did");
    gate.workers.lock().unwrap().extend(workers);
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn twenty_five_kills_with_the_same_messages_prefetched() {
    let gate = Rig::idle(&[]).await;
    let published = gate.preload(Load::default(), 1000).await;
    let redis = Proxy::to(&gate.env["REDIS_URL"]).await;
    for _ in 0..25 {
        // Between `SET NX` and the publish. The probe's `SET` has no `PX` of its own.
        redis.arm(Trap { after: &[b"\r\nPX\r\n"], arrives: true });
        let victim = gate.spawn(&[("REDIS_URL", &redis.url)]);
        redis.sprung().await;
        victim.kill();
    }
    gate.add_worker().await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn the_others_go_on_while_a_worker_is_frozen() {
    let gate = two_workers(&[]).await;
    let frozen = gate.worker();
    let freeze = async {
        frozen.signal("STOP");
        tokio::join!(pause(30_000), work_goes_on(&gate));
        frozen.signal("CONT");
        frozen.ready().await;
    };
    gate.assert_exact(&gate.under_load(Load { per_second: 1500, ..Load::default() }, freeze).await)
        .await;
}

/// A worker whose every connection goes through a proxy. It starts first, so it is the releaser too.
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
        gate.assert_exact(
            &gate.under_load(Load { per_second: 1500, ..Load::default() }, black_hole).await,
        )
        .await;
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
    gate.assert_exact(&gate.under_load(Load { per_second: 1500, ..Load::default() }, stop).await)
        .await;
}
