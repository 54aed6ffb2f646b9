//! Tables are compacted beside a long transaction. That must show in nothing but their size.

use sqlx::{Executor, PgConnection};

use crate::docs::blocks;
use crate::rig::proxy::{Proxy, Trap};
use crate::rig::*;

const COMPACTED: &str = "compacted a table that a long transaction keeps vacuum from";

/// A server of its own, since a long transaction reaches every namespace. Two workers run with the
/// least rights, and the transaction is another role's.
async fn beside_a_long_transaction() -> (Servers, Rig, PgConnection) {
    let servers = Servers::with(&["postgres"]).await;
    let gate = Rig::idle(&[("DATABASE_URL", &servers.url("DATABASE"))]).await;
    let as_worker = add_worker_role(&gate).await;
    for _ in 0..2 {
        let worker = gate.spawn(&[("DATABASE_URL", &as_worker), ("MIGRATE", "false")]);
        worker.ready().await;
        gate.workers.lock().unwrap().push(worker);
    }
    let mut beside = gate.database().await;
    beside.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    (servers, gate, beside)
}

/// Returns its URL.
async fn add_worker_role(gate: &Rig) -> String {
    let grants = blocks("docs/deployment.md", "sql").remove(0);
    gate.sql(&grants.replace("flowgate_worker", "worker").replace("flowgate", &gate.ns)).await;
    let mut url = url::Url::parse(&gate.env["DATABASE_URL"]).unwrap();
    url.set_username("worker").and(url.set_password(Some("SECRET"))).unwrap();
    url.into()
}

/// Leaves a thousand dead versions of each row, and changes none.
async fn churn(gate: &Rig, table: &str, column: &str) {
    let update = format!("UPDATE {table} SET {column} = {column}; COMMIT");
    gate.sql(&format!("DO $$ BEGIN FOR n IN 1..1000 LOOP {update}; END LOOP; END $$")).await;
}

/// Has a worker look now, and not in half a minute.
async fn look(gate: &Rig) {
    gate.sql("UPDATE state SET transactions_looked_at = '-infinity'").await;
    until("a look", async || gate.count("state WHERE isfinite(transactions_looked_at)").await == 1)
        .await;
}

/// It changes with each compaction.
async fn file_of(gate: &Rig, table: &str) -> String {
    gate.texts(&format!("SELECT pg_relation_filenode('{table}')::text")).await.remove(0)
}

async fn until_compacted(gate: &Rig, table: &str, old_file: &str) {
    until(table, async || {
        look(gate).await;
        file_of(gate, table).await != old_file
    })
    .await;
}

#[tokio::test]
async fn tables_shrink_under_load_and_an_old_snapshot_still_finds_their_rows() {
    let (_servers, gate, mut beside) = beside_a_long_transaction().await;
    let compact = async {
        let files = [file_of(&gate, "lanes").await, file_of(&gate, "slots").await];
        churn(&gate, "lanes", "kind").await;
        let pages = async || gate.texts("SELECT (pg_relation_size('lanes') / 8192)::text").await;
        let bloated: u32 = pages().await[0].parse().unwrap();
        until_compacted(&gate, "lanes", &files[0]).await;
        assert!(pages().await[0].parse::<u32>().unwrap() < bloated / 2);
        until("slots", async || {
            gate.sql("UPDATE slots SET revision = revision").await;
            look(&gate).await;
            file_of(&gate, "slots").await != files[1]
        })
        .await;
    };
    let published = gate.under_load(Load::at(200), compact).await;
    assert!(gate.workers.lock().unwrap().iter().any(|worker| worker.log().contains(COMPACTED)));
    assert_eq!(beside.fetch_all("TABLE lanes").await.unwrap().len(), 2);
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn what_a_backup_or_the_long_transaction_or_a_subscriber_reads_is_left_alone() {
    let (_servers, gate, mut beside) = beside_a_long_transaction().await;
    beside.execute("TABLE ticks").await.unwrap();
    gate.sql("CREATE PUBLICATION changes FOR TABLE lanes").await;
    let mut backup = gate.database().await;
    backup.execute("SET application_name = pg_dump").await.unwrap();
    let tables = [("ticks", "sent"), ("lanes", "kind"), ("workers", "host")];
    let files = async || {
        futures_util::future::join_all(tables.map(|(table, _)| file_of(&gate, table))).await
    };
    let before = files().await;
    for (table, column) in tables {
        churn(&gate, table, column).await;
    }
    for _ in 0..3 {
        look(&gate).await;
    }
    assert_eq!(files().await, before);

    drop(backup);
    until_compacted(&gate, "workers", &before[2]).await;
    assert_eq!(files().await[..2], before[..2]);
    for worker in gate.workers.lock().unwrap().iter() {
        assert!(!worker.log().contains("could not compact"));
    }
}

#[tokio::test]
async fn a_setting_turns_it_off() {
    let (_servers, gate, _beside) = beside_a_long_transaction().await;
    gate.stop_workers().await;
    let (file, worker) =
        (file_of(&gate, "lanes").await, gate.spawn(&[("CLEANUP__COMPACT", "false")]));
    churn(&gate, "lanes", "kind").await;
    gate.sql("UPDATE state SET transactions_looked_at = '-infinity'").await;
    worker.ready().await;
    pause(7000).await;
    assert_eq!(gate.count("state WHERE isfinite(transactions_looked_at)").await, 0);
    gate.add_worker().await;
    until_compacted(&gate, "lanes", &file).await;
}

#[tokio::test]
async fn a_worker_that_dies_or_goes_silent_with_the_table_truncated_loses_nothing() {
    let (_servers, gate, _beside) = beside_a_long_transaction().await;
    gate.stop_workers().await;
    let database = Proxy::to(&gate.env["DATABASE_URL"]).await;
    let published = gate.preload(Load::default(), 1000).await;
    let file = file_of(&gate, "state").await;
    // A worker needs this table even to start.
    churn(&gate, "state", "declared").await;
    for goes_silent in [false, true] {
        database.arm(Trap { after: &[b"COPY state FROM STDIN"], arrives: true });
        let victim = gate.spawn(&[("DATABASE_URL", &database.url)]);
        let looks = async {
            loop {
                look(&gate).await;
            }
        };
        tokio::select! { () = database.sprung() => {}, () = looks => {} }
        if goes_silent {
            database.black_hole();
            victim.kill();
        } else {
            victim.kill();
            assert_eq!((gate.count("state").await, &file_of(&gate, "state").await), (1, &file));
        }
    }
    let heir = gate.add_worker().await;
    heir.logged("ended a compaction whose worker had gone silent").await;
    gate.assert_exact(&published).await;
}

#[tokio::test]
async fn a_role_can_truncate_only_what_is_compacted_and_what_it_may_delete() {
    let servers = Servers::with(&["postgres"]).await;
    let gate = Rig::idle(&[("DATABASE_URL", &servers.url("DATABASE"))]).await;
    add_worker_role(&gate).await;
    gate.sql("REVOKE DELETE ON lanes FROM worker; ALTER TABLE runs ENABLE ROW LEVEL SECURITY; CREATE TABLE theirs (id text REFERENCES commands)").await;
    let mut worker = gate.database().await;
    worker.execute("SET SESSION AUTHORIZATION worker").await.unwrap();
    for table in ["lanes", "runs", "commands", "theirs", "dead_letters"] {
        let truncate = sqlx::query("SELECT FROM truncate_table($1)").bind(table);
        let refusal = truncate.execute(&mut worker).await.unwrap_err();
        assert!(refusal.to_string().contains("worker may not truncate"), "{refusal}");
    }
    worker.execute("SELECT truncate_table('slots')").await.unwrap();
}
