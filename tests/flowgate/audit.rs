//! The audit trail's partitions.

use serde_json::json;

use crate::rig::*;

/// Makes the whole trail older, and runs an expiry.
async fn days_pass(gate: &Rig, days: u32) -> serde_json::Value {
    gate.sql(&format!(
        "UPDATE audit_partitions SET opens_at = opens_at - interval '{days} days';
         UPDATE audit_groups SET at = at - interval '{days} days'"
    ))
    .await;
    let would = gate.json("cleanup --expired --dry-run").await.remove(0);
    let expired = gate.json("cleanup --expired").await.remove(0);
    assert_eq!(would, expired);
    // The new partition opens at once.
    gate.sql("UPDATE audit_partitions SET opens_at = least(opens_at, now())").await;
    expired
}

/// Three days of a record and its duplicate, each day in a partition of its own.
async fn with_three_days() -> Rig {
    let gate = Rig::start().await;
    for day in ["monday", "tuesday", "wednesday"] {
        gate.pass(vec![record("r", day, json!({})); 2]).await;
        days_pass(&gate, 1).await;
    }
    gate
}

async fn subjects(gate: &Rig, filter: &str) -> Vec<String> {
    let rows = gate.json(&format!("audit --flow f {filter}")).await;
    rows.iter().map(|row| row["subject"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_day_goes_whole_once_all_of_it_has_expired() {
    let gate = with_three_days().await;
    assert_eq!(gate.count("audit_partitions").await, 4);
    assert_eq!(subjects(&gate, "--limit 3").await, ["wednesday", "wednesday", "tuesday"]);
    assert_eq!(
        subjects(&gate, "--run r --outcome duplicate --since 60h").await,
        ["wednesday", "tuesday"]
    );

    assert_has(
        &days_pass(&gate, 28).await,
        json!({"audit_partitions_dropped": 1, "rows_deleted": {"audit": 0}}),
    );
    assert_eq!(subjects(&gate, "--outcome forwarded").await, ["wednesday", "tuesday"]);
    assert_eq!(days_pass(&gate, 2).await["audit_partitions_dropped"], 2);
    let tables =
        "pg_tables WHERE schemaname = current_schema() AND tablename ~ '^audit_(rows|groups)_'";
    assert_eq!(gate.count(tables).await, 2, "no partition is opened while the newest is empty");
    gate.pass([record("r", "thursday", json!({}))]).await;
    assert_eq!(subjects(&gate, "--run r").await, ["thursday"]);
}

#[tokio::test]
async fn a_long_reader_delays_a_drop_and_nothing_else() {
    let gate = with_three_days().await;
    let mut backup = gate.database().await;
    sqlx::raw_sql("BEGIN; LOCK TABLE audit IN ACCESS SHARE MODE")
        .execute(&mut backup)
        .await
        .unwrap();
    gate.pass([record("r", "thursday", json!({}))]).await;
    gate.sql(
        "UPDATE audit_partitions SET opens_at = opens_at - interval '40 days';
         UPDATE audit_groups SET at = at - interval '40 days'
            WHERE batch < (SELECT batch FROM all_audit_rows WHERE subject = 'thursday')",
    )
    .await;
    let blocked = gate.cli("cleanup --expired --json").await.expect(0).says("A long transaction");
    assert_has(
        &blocked.lines()[0],
        json!({"audit_partitions_dropped": 0, "audit_partitions_in_use": 3}),
    );
    assert_eq!(subjects(&gate, "--run r").await, ["thursday"], "overdue rows are deleted");
    assert_eq!(gate.count("audit_partitions").await, 5);
    assert_eq!(gate.pass([record("r", "friday", json!({}))]).await.len(), 1);

    sqlx::raw_sql("COMMIT").execute(&mut backup).await.unwrap();
    assert_eq!(gate.json("cleanup --expired").await[0]["audit_partitions_dropped"], 3);
}

#[tokio::test]
async fn the_rows_of_full_batches_have_numbers_of_their_own_in_the_order_of_arrival() {
    let gate = Rig::idle(&[]).await;
    gate.send_all((0..6000).map(|n| record("r", &format!("{n:04}"), json!({})))).await;
    gate.add_worker().await;
    gate.output().await;
    let with_next = "(SELECT id, lead(id) OVER (ORDER BY subject) AS next FROM audit WHERE run_id = 'r') AS pairs";
    assert_eq!(gate.count(&format!("{with_next} WHERE id < next")).await, 5999);
}

#[tokio::test]
async fn erasing_a_row_hides_no_other_and_leaves_no_empty_group() {
    let gate = Rig::idle(&[]).await;
    let records = [
        ("r", "jane"),
        ("s", "jane"),
        ("r", "a"),
        ("r", "jane"),
        ("s", "c"),
        ("r", "b"),
        ("t", "jane"),
    ];
    gate.send_all(records.map(|(run, id)| record(run, id, json!({})))).await;
    gate.add_worker().await;
    gate.output().await;
    gate.json("erase --id jane --yes").await;
    assert_eq!(subjects(&gate, "--limit 9").await, ["b", "c", "a"]);
    assert_eq!(subjects(&gate, "--run r").await, ["b", "a"]);
    assert_eq!(subjects(&gate, "--run s").await, ["c"]);
    assert_eq!(gate.count("audit_groups WHERE run_id = 't'").await, 0);
}

#[tokio::test]
async fn nothing_is_lost_or_repeated_while_partitions_come_and_go() {
    let gate = Rig::with(&[("AUDIT__RETENTION", "1s"), ("CLEANUP__INTERVAL", "100ms")]).await;
    let turned_over =
        until("three drops", async || gate.count("audit_partitions WHERE number <= 3").await == 0);
    let published = gate.under_load(Load::default(), turned_over).await;
    let out = gate.output().await;
    let records = out.iter().filter(|message| message.key == "flow.record").count();
    assert_eq!(records as u32, published.messages - published.repeated_records());
    assert_eq!(gate.count("dead_letters").await, 0);
}
