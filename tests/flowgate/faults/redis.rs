//! Redis in every state but working.

use super::{two_workers, work_goes_on};
use crate::rig::*;

#[tokio::test]
async fn work_goes_on_exactly_whatever_happens_to_redis() {
    let (servers, primary) = tokio::join!(Servers::with(&["redis"]), Servers::with(&["redis"]));
    let gate = two_workers(&[("REDIS_URL", &servers.url("REDIS"))]).await;
    let primary_port = url::Url::parse(&primary.url("REDIS")).unwrap().port().unwrap().to_string();
    let recovers = async || {
        gate.redis::<()>(&["FLUSHALL"]);
        until("Redis to be used again", async || !gate.redis_keys().is_empty()).await;
    };
    let faults = async {
        for (fault, repair) in [
            (&["FLUSHALL"][..], &["PING"][..]),
            (&["CONFIG", "SET", "maxmemory", "1"], &["CONFIG", "SET", "maxmemory", "0"]),
            (
                &["CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", "1500kb"],
                &["CONFIG", "SET", "maxmemory", "0"],
            ),
            (&["REPLICAOF", "127.0.0.1", &primary_port], &["REPLICAOF", "NO", "ONE"]),
        ] {
            gate.redis::<()>(fault);
            work_goes_on(&gate).await;
            gate.redis::<()>(repair);
            recovers().await;
        }
        for signal in ["STOP", "KILL"] {
            servers.signal("redis", signal).await;
            work_goes_on(&gate).await;
            assert_eq!(gate.worker().get("/readyz").await.0, 200);
        }
        gate.add_worker().await.terminate().await;
        gate.workers.lock().unwrap().pop();
        servers.start(&["redis"]).await;
        recovers().await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), faults).await).await;
}

#[tokio::test]
async fn a_cleanup_ends_without_redis_and_says_so() {
    let servers = Servers::with(&["redis"]).await;
    let gate = Rig::with(&[("REDIS_URL", &servers.url("REDIS"))]).await;
    gate.pass(numbered("r", 1..=3)).await;
    servers.signal("redis", "KILL").await;
    gate.cli("cleanup f").await.expect(4).says("3 database rows").says("expire by themselves");
}
