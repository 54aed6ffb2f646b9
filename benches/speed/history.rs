//! A month of audit rows, put straight into the database.

use crate::rig::Rig;

/// `rows` selects `kind, outcome, reason, subject, item, flow_id, run_id, agent_id, command_type, run`, oldest
/// first. They are stored 100 to a batch, over 30 partitions.
pub async fn fill_audit(rig: &Rig, rows: &str) {
    rig.sql(&format!(
        "INSERT INTO audit_partitions SELECT number, now() FROM generate_series(2, 30) AS number;
        CREATE TEMP TABLE old AS SELECT row_number() OVER () - 1 AS n, *
            FROM ({rows}) AS given (kind, outcome, reason, subject, item, flow_id, run_id, agent_id, command_type, run);
        INSERT INTO audit_rows (batch, position, partition, kind, outcome, reason, subject, item, flow_id, run_id, agent_id, command_type, run_number, leads_run)
            SELECT (SELECT nextval('audit_batches')) + n / 100 * 2000, n % 100, 1 + n / 100 * 3000 / (SELECT count(*) FROM old),
                nullif(kind, 'record'), nullif(outcome, 'forwarded'), nullif(reason, 'new'), subject, item, flow_id, run_id, agent_id, command_type,
                CASE WHEN run IS NOT NULL THEN first % 100 END, CASE WHEN n = first THEN run END
            FROM (SELECT *, min(n) OVER (PARTITION BY n / 100, run) AS first FROM old) AS numbered ORDER BY n;
        SELECT setval('audit_batches', max(batch)) FROM audit_rows"
    ))
    .await;
}
