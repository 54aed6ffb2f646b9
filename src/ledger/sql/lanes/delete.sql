WITH gone AS (
    DELETE FROM lanes WHERE name = $1 AND sent = written AND NOT EXISTS (SELECT FROM parked WHERE lane = $1)
    RETURNING name
), its_ticks AS (
    DELETE FROM ticks WHERE lane IN (TABLE gone)
), its_receipted AS (
    DELETE FROM receipted WHERE lane IN (TABLE gone)
), its_unacknowledged AS (
    DELETE FROM unacknowledged WHERE queue IN (SELECT 'lane.' || name FROM gone)
)
SELECT EXISTS (TABLE gone) AS "is_deleted!"
