//! PostgreSQL killed, locked, or silent at the worst moment.

use sqlx::Executor;

use super::{two_workers, work_goes_on};
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

async fn survives_an_outage(millis: u64) {
    let servers = Servers::with(&["postgres"]).await;
    let gate = two_workers(&[("DATABASE_URL", &servers.url("DATABASE"))]).await;
    let outage = async {
        servers.signal("postgres", "KILL").await;
        let (leaving, starting) = (gate.workers.lock().unwrap().pop().unwrap(), gate.spawn(&[]));
        gate.worker().unready("PostgreSQL").await;
        tokio::join!(leaving.terminate(), pause(millis), starting.unready(""));
        servers.start(&["postgres"]).await;
        tokio::join!(starting.ready(), async { gate.worker().ready().await });
        gate.workers.lock().unwrap().push(starting);
    };
    gate.assert_exact(&gate.under_load(Load::at(1500), outage).await).await;
}

#[tokio::test]
async fn workers_outlive_a_crash() {
    survives_an_outage(500).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn workers_outlive_thirty_seconds_without_it() {
    survives_an_outage(30_000).await;
}

#[tokio::test]
async fn a_lost_reply_to_begin_or_commit_repeats_nothing() {
    let gate = Rig::idle(&[]).await;
    let database = Proxy::to(&gate.env["DATABASE_URL"]).await;
    let worker = gate.spawn(&[("DATABASE_URL", &database.url)]);
    gate.workers.lock().unwrap().push(worker.clone());
    let faults = async {
        // Only a batch's transaction sends the flow's own words.
        let commits: [&[&[u8]]; 2] = [&[b"same_slot", b"COMMIT\0"], &[b"restart", b"COMMIT\0"]];
        for after in commits {
            database.arm(Trap { after, arrives: true });
            database.sprung().await;
            pause(100).await;
            database.cut();
            work_goes_on(&gate).await;
        }
        // This one is left hanging, so the worker has to cancel it, which it does after 5 s.
        database.arm(Trap { after: &[b"same_slot", b"BEGIN"], arrives: true });
        database.sprung().await;
        pause(5500).await;
        work_goes_on(&gate).await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), faults).await).await;
}

#[tokio::test]
async fn a_deadlock_is_retried() {
    let gate = two_workers(&[]).await;
    let deadlock = async {
        let mut rival = gate.database().await;
        // A batch holds its slots when it comes to the audit table. The worker looks for the cycle first.
        rival.execute("SET deadlock_timeout = '1min'; BEGIN; LOCK audit").await.unwrap();
        let cycle = "pg_locks waits JOIN pg_locks holds USING (pid)
            WHERE NOT waits.granted AND waits.relation::regclass::text LIKE 'audit%' AND holds.relation = 'slots'::regclass";
        until("a batch to wait", async || gate.count(cycle).await > 0).await;
        rival.execute("LOCK slots; COMMIT").await.unwrap();
        until("the deadlock", async || {
            gate.workers.lock().unwrap().iter().any(|worker| worker.log().contains("deadlock"))
        })
        .await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), deadlock).await).await;
}

#[tokio::test]
#[ignore = "long: make chaos"]
async fn a_lock_timeout_is_retried() {
    let gate = two_workers(&[]).await;
    let lock = async {
        let mut rival = gate.database().await;
        rival.execute("BEGIN; LOCK audit").await.unwrap();
        gate.worker().unready("lock timeout").await;
        let leaving = gate.workers.lock().unwrap().pop().unwrap();
        leaving.terminate().await;
    };
    gate.assert_exact(&gate.under_load(Load::at(1500), lock).await).await;
}

#[tokio::test]
async fn workers_recover_by_themselves_from_a_read_only_database() {
    let servers = Servers::with(&["postgres"]).await;
    let gate = two_workers(&[("DATABASE_URL", &servers.url("DATABASE"))]).await;
    let read_only = async {
        let mut admin = gate.database().await;
        let set = "ALTER DATABASE postgres SET default_transaction_read_only = on";
        admin.execute(set).await.unwrap();
        let end_sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'flowgate'";
        admin.execute(end_sessions).await.unwrap();
        gate.worker().unready("read-only").await;
        gate.cli("doctor").await.expect(1).says("the database is read-only");
        admin.execute("ALTER DATABASE postgres RESET default_transaction_read_only").await.unwrap();
        work_goes_on(&gate).await;
        until("doctor to pass", async || gate.cli("doctor").await.code == Some(0)).await;
    };
    gate.assert_exact(&gate.under_load(Load::default(), read_only).await).await;
}
