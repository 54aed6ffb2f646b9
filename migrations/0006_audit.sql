-- The audit trail in narrow rows, and in partitions that are dropped whole. Version 1's rows stay
-- where they are until they expire. Read the trail through the view `audit`, which has both.
ALTER TABLE audit RENAME TO audit_v1;

-- The rows that one statement writes share a `batch`, so its indexes hold that number once for all of them.
-- A run is indexed by one of its rows in each batch, which leads to the others. Rows that name a
-- flow and no run count as a run with the empty id.
CREATE TABLE audit_rows (
    batch        bigint NOT NULL,
    at           timestamptz NOT NULL DEFAULT now(),
    leads_run    uuid,              -- the run's key, in that one row
    item         uuid,              -- the x-flowgate-id of a record or page
    against      uuid,              -- that of the message which it was compared with
    partition    integer NOT NULL,
    position     smallint NOT NULL, -- in the batch
    run_number   smallint,          -- tells its run from the batch's others
    kind         text,              -- these three are null for 'record', 'forwarded' and 'new'
    outcome      text,
    reason       text,
    subject      text COLLATE "C",  -- a record, page, job or command id
    flow_id      text,
    run_id       text,
    agent_id     text COLLATE "C",
    command_type text,
    lane         text COLLATE "C",  -- the plain lane that it came through
    detail       text
) PARTITION BY LIST (partition);
CREATE INDEX ON audit_rows (batch, run_number);
CREATE INDEX ON audit_rows (subject, batch) WHERE subject IS NOT NULL;
CREATE INDEX ON audit_rows (leads_run, batch) WHERE leads_run IS NOT NULL;
CREATE INDEX ON audit_rows (flow_id, batch) WHERE leads_run IS NOT NULL;
CREATE INDEX ON audit_rows (agent_id, batch) WHERE agent_id IS NOT NULL;
CREATE INDEX ON audit_rows (lane, batch) WHERE lane IS NOT NULL;
CREATE INDEX ON audit_rows (batch) WHERE coalesce(kind, 'record') = 'queue';
CREATE STATISTICS audit_words (mcv) ON (coalesce(kind, 'record')), (coalesce(outcome, 'forwarded')), (coalesce(reason, 'new')) FROM audit_rows;

-- It leaves room for the positions: see src/ledger/audit.rs.
CREATE SEQUENCE audit_batches INCREMENT 2000 OWNED BY audit_rows.batch;
SELECT setval('audit_batches', coalesce(max(id), 0) + 1, false) FROM audit_v1;
-- A role that may write the tables needs no further grant. Others lack the use of the schema.
GRANT USAGE ON SEQUENCE audit_batches TO PUBLIC;

-- Its indexes serve the order `batch, id`. Each of version 1's rows is a batch of its own.
CREATE VIEW audit AS
    SELECT batch + position AS id, at, coalesce(kind, 'record') AS kind, coalesce(outcome, 'forwarded') AS outcome,
        coalesce(reason, 'new') AS reason, subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail,
        batch, run_number, leads_run, partition, ctid AS address
    FROM audit_rows
UNION ALL
    SELECT id, at, kind, outcome, reason, subject, item, NULL::uuid, flow_id, run_id, agent_id, command_type,
        NULL::text COLLATE "C", detail, id, 0::smallint, run, 0, ctid
    FROM audit_v1;

-- The rows that show a record, job, command or agent id. A skipped command names the one that it repeats.
CREATE FUNCTION audit_about(about text) RETURNS SETOF audit LANGUAGE sql STABLE AS $$
    SELECT * FROM audit WHERE detail = about AND subject IS DISTINCT FROM about AND agent_id <> about
        AND agent_id = ANY(ARRAY(SELECT agent_id FROM audit WHERE subject = about UNION SELECT agent_id FROM commands WHERE id = about))
    UNION ALL SELECT * FROM audit WHERE agent_id = about AND subject IS DISTINCT FROM about
    UNION ALL SELECT * FROM audit WHERE subject = about AND kind NOT IN ('page', 'expect', 'queue')
$$;

-- A partition takes the rows from when it opens until the next one does. Number 0 is `audit_v1`.
CREATE TABLE audit_partitions (
    number   integer PRIMARY KEY,
    opens_at timestamptz NOT NULL
);
INSERT INTO audit_partitions SELECT 0, '-infinity' WHERE EXISTS (TABLE audit_v1);

-- Adding a row to `audit_partitions` makes the partition, and deleting the row drops it. This runs
-- with the owner's rights, so workers need no right to change the schema.
--
-- A drop waits for all who use the trail, and new writers wait behind it. So it soon gives up,
-- and the row stays for a later try. Attaching a partition holds up nobody.
CREATE FUNCTION follow_audit_partitions() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    whole text := format('%I.audit_rows', TG_TABLE_SCHEMA);
BEGIN
    IF TG_OP = 'INSERT' THEN
        EXECUTE format('CREATE TABLE %s_%s (LIKE %1$s INCLUDING DEFAULTS INCLUDING STATISTICS)', whole, NEW.number);
        EXECUTE format('ALTER TABLE %s ATTACH PARTITION %1$s_%s FOR VALUES IN (%2$s)', whole, NEW.number);
        RETURN NEW;
    ELSIF OLD.number = 0 THEN
        EXECUTE format('TRUNCATE %I.audit_v1', TG_TABLE_SCHEMA);
    ELSE
        EXECUTE format('DROP TABLE %s_%s', whole, OLD.number);
    END IF;
    RETURN OLD;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION follow_audit_partitions FROM PUBLIC;
CREATE TRIGGER follow BEFORE INSERT OR DELETE ON audit_partitions FOR EACH ROW EXECUTE FUNCTION follow_audit_partitions();
INSERT INTO audit_partitions VALUES (1, now());
