//! Scheduled expiry.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn everything_that_traffic_stores_expires_in_the_end() {
    let brief = ["FLOWS__EXPIRE_AFTER", "FLOWS__MEMORY", "AUDIT__RETENTION", "COMMANDS__RETENTION"]
        .map(|key| (key, "1s"));
    let gate = Rig::with(
        &[&brief[..], &[("CLEANUP__INTERVAL", "300ms"), ("CLEANUP__BATCH_SIZE", "7")]].concat(),
    )
    .await;
    gate.add_worker().await;
    let records = (0..20).map(|n| record("r", &n.to_string(), json!({})));
    gate.send_all(records.chain([
        record("child", "1", json!({})).under("r"),
        command("a", "restart"),
        Message::raw("flow.record", ""),
    ]))
    .await;
    assert_has(
        &gate.event("flow.cleaned").await,
        json!({"trigger": "expired", "run_id": "r", "database_entries_deleted": 21}),
    );
    for rows in ["runs", "slots", "memory", "commands", "audit", "cleanups", "outbox"] {
        until(rows, async || gate.count(rows).await == 0).await;
    }
    assert_eq!((gate.redis_keys().len(), gate.count("dead_letters").await), (0, 1));
    gate.send(record("r", "0", json!({}))).await;
    assert_eq!(gate.event("flow.record").await["record_id"], "0", "the run's name is free again");
}

/// A row for each of 1,000 hours, all in one partition. By default those past 32 days are overdue.
async fn with_old_audit_rows(settings: Settings<'_>) -> Rig {
    let gate = Rig::idle(settings).await;
    gate.sql("INSERT INTO audit_groups (batch, group_number, partition, at, kind)
        SELECT nextval('audit_batches'), 0, 1, now() - n * interval '1 hour' + interval '1 minute', 'record'
        FROM generate_series(1000, 1, -1) AS n;
        INSERT INTO audit_rows (id, group_number, partition) SELECT batch, 0, 1 FROM audit_groups").await;
    gate
}

#[tokio::test]
async fn expiry_goes_oldest_first_within_its_time_and_then_resumes() {
    let gate = with_old_audit_rows(&[]).await;
    assert_has(
        &gate.json("cleanup --expired --dry-run").await[0],
        json!({"rows_deleted": {"audit": 232}}),
    );
    assert_eq!(gate.count("audit").await, 1000);
    let hurried = gate
        .cli("cleanup --expired --json --set cleanup.batch_size=1 --set cleanup.max_time=50ms")
        .await
        .expect(4)
        .lines();
    let deleted = hurried[0]["rows_deleted"]["audit"].as_i64().unwrap_or(0);
    assert_eq!(
        gate.texts("SELECT (min(id) / 2000)::text FROM audit").await,
        [(deleted + 1).to_string()]
    );
    assert_has(
        &gate.json("cleanup --expired").await[0],
        json!({"complete": true, "rows_deleted": {"audit": 232 - deleted}}),
    );
    assert_eq!(
        gate.count("cleanups WHERE trigger = 'schedule' AND rows_deleted > 0").await,
        1 + i64::from(deleted > 0)
    );
}

#[tokio::test]
async fn one_worker_expires_at_a_time_and_another_takes_over_from_a_dead_one() {
    let gate = with_old_audit_rows(&[("CLEANUP__INTERVAL", "100ms")]).await;
    gate.sql(
        "UPDATE expiry SET holder = gen_random_uuid(), held_until = now() + interval '1 hour'",
    )
    .await;
    gate.sql(
        "CREATE SEQUENCE tries;
        CREATE FUNCTION count_try() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('tries'); RETURN NULL; END $$;
        CREATE TRIGGER count_try AFTER UPDATE ON expiry EXECUTE FUNCTION count_try()",
    )
    .await;
    gate.add_worker().await;
    until("three tries", async || gate.count("tries WHERE last_value >= 3").await == 1).await;
    assert_eq!(gate.count("audit").await, 1000);
    gate.sql("UPDATE expiry SET held_until = now()").await;
    until("the expiry", async || gate.count("audit").await == 768).await;
}

#[tokio::test]
async fn a_terminal_expires_by_the_workers_retention() {
    let mut gate = with_old_audit_rows(&[("AUDIT__RETENTION", "90d")]).await;
    gate.env.remove("AUDIT__RETENTION");
    assert_has(&gate.json("cleanup --expired").await[0], json!({"rows_deleted": {"audit": 0}}));
    assert_has(
        &gate.json("cleanup --expired --set audit.retention=1d").await[0],
        json!({"rows_deleted": {"audit": 975}}),
    );
}
