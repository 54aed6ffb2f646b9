//! A month of audit rows, put straight into the database.

use crate::rig::Rig;

/// `rows` selects `kind, outcome, reason, subject, item, flow_id, run_id, agent_id, command_type, run`, oldest
/// first. They are stored 100 to a batch, over 30 partitions.
pub async fn fill_audit(rig: &Rig, rows: &str) {
    rig.sql(&format!(
        "INSERT INTO audit_partitions SELECT number, now() FROM generate_series(2, 30) AS number;
        CREATE TEMP TABLE given AS SELECT row_number() OVER () - 1 AS n, *
            FROM ({rows}) AS given (kind, outcome, reason, subject, item, flow_id, run_id, agent_id, command_type, run);
        CREATE TEMP TABLE old AS SELECT *, (SELECT nextval('audit_batches')) + n / 100 * 2000 AS batch,
            1 + n / 100 * 3000 / (SELECT count(*) FROM given) AS partition,
            min(n % 100) OVER (PARTITION BY n / 100, run, command_type) AS first FROM given ORDER BY n;
        INSERT INTO audit_groups (batch, partition, group_number, run, kind, flow_id, run_id, command_type)
            SELECT batch, partition, first, run, kind, flow_id, run_id, command_type FROM old WHERE first = n % 100;
        INSERT INTO audit_rows (id, partition, group_number, subject, item, agent_id, verdict)
            SELECT batch + n % 100, partition, first, subject, item, agent_id, nullif(outcome || ' ' || reason, 'forwarded new') FROM old;
        SELECT setval('audit_batches', max(batch)) FROM audit_groups"
    ))
    .await;
}
