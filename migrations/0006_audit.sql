-- The audit trail in narrow rows, and in partitions that are dropped whole. Version 1's rows stay
-- where they are until they expire. Read the trail through the view `audit`, which has both.
ALTER TABLE audit RENAME TO audit_v1;

-- What the rows of one batch have in common, for each run. Rows that name a flow and no run
-- count as a run with the empty id.
CREATE TABLE audit_groups (
    batch        bigint NOT NULL,
    at           timestamptz NOT NULL DEFAULT now(),
    run          uuid,
    partition    integer NOT NULL,
    group_number smallint NOT NULL, -- in the batch
    kind         text NOT NULL,
    flow_id      text,
    run_id       text,
    command_type text,
    lane         text COLLATE "C"   -- the plain lane that they came through
) PARTITION BY LIST (partition);
CREATE INDEX ON audit_groups (batch, group_number);
CREATE INDEX ON audit_groups (run, batch) WHERE run IS NOT NULL;
CREATE INDEX ON audit_groups (flow_id, batch) WHERE flow_id IS NOT NULL;
CREATE INDEX ON audit_groups (lane, batch) WHERE lane IS NOT NULL;
CREATE INDEX ON audit_groups (batch) WHERE kind = 'queue';

-- A ninth column would make each row's header eight bytes longer.
CREATE TABLE audit_rows (
    id           bigint NOT NULL,  -- its batch plus its position in that
    item         uuid,             -- the x-flowgate-id of a record or page
    against      uuid,             -- that of the message which it was compared with
    partition    integer NOT NULL,
    group_number smallint NOT NULL,
    subject      text COLLATE "C", -- a record, page, job or command id
    agent_id     text COLLATE "C",
    verdict      text              -- the outcome, the reason and any detail, with spaces between; null for 'forwarded new'
) PARTITION BY LIST (partition);
-- This holds one key for all the rows of a group.
CREATE INDEX ON audit_rows ((id - id % 2000), group_number);
-- These keys take eight bytes, however long the text is. As a `real`, an id keeps enough of its order.
CREATE INDEX ON audit_rows (hashtext(subject), (id::real)) WHERE subject IS NOT NULL;
CREATE INDEX ON audit_rows (hashtext(agent_id), (id::real)) WHERE agent_id IS NOT NULL;

-- It leaves room for the positions: see src/ledger/audit.rs.
CREATE SEQUENCE audit_batches INCREMENT 2000 OWNED BY audit_groups.batch;
SELECT setval('audit_batches', coalesce(max(id), 0) / 2000 * 2000 + 2000, false) FROM audit_v1;
-- A role that may write the tables needs no further grant. Others lack the use of the schema.
GRANT USAGE ON SEQUENCE audit_batches TO PUBLIC;

-- Each of version 1's rows is a batch, a group and a row in one.
CREATE VIEW all_audit_groups AS
    SELECT partition, batch, group_number, at, kind, flow_id, run_id, command_type, lane, run FROM audit_groups
UNION ALL
    SELECT 0, id, 0::smallint, at, kind, flow_id, run_id, command_type, NULL::text COLLATE "C", run FROM audit_v1;
CREATE VIEW all_audit_rows AS
    SELECT partition, id - id % 2000 AS batch, group_number, id, subject, item, against, agent_id,
        coalesce(split_part(verdict, ' ', 1), 'forwarded') AS outcome, coalesce(split_part(verdict, ' ', 2), 'new') AS reason,
        nullif(substr(verdict, length(split_part(verdict, ' ', 1)) + length(split_part(verdict, ' ', 2)) + 3), '') AS detail,
        false AS is_v1, ctid AS address
    FROM audit_rows
UNION ALL
    SELECT 0, id, 0::smallint, id, subject, item, NULL::uuid, agent_id, outcome, reason, detail, true, ctid FROM audit_v1;

CREATE VIEW audit AS
    SELECT id, at, kind, outcome, reason, subject, item, against, flow_id, run_id, agent_id, command_type, lane, detail
    FROM all_audit_groups JOIN all_audit_rows USING (partition, batch, group_number);

-- Compares a row's subject or agent with some text, in the way that the indexes serve.
CREATE FUNCTION audit_names(stored text, wanted text, is_v1 boolean) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT stored = wanted AND (is_v1 OR hashtext(stored) = hashtext(wanted))
$$;

CREATE FUNCTION audit_group_of(all_audit_rows) RETURNS SETOF all_audit_groups LANGUAGE sql STABLE AS $$
    SELECT * FROM all_audit_groups WHERE (partition, batch, group_number) = ($1.partition, $1.batch, $1.group_number) OFFSET 0
$$;

-- The rows that show a record, job, command or agent id. A skipped command names the one that it repeats.
CREATE FUNCTION audit_about(about text) RETURNS SETOF all_audit_rows LANGUAGE sql STABLE AS $$
    SELECT skipped.* FROM (
        SELECT agent_id FROM all_audit_rows WHERE audit_names(subject, about, is_v1) UNION SELECT agent_id FROM commands WHERE id = about
    ) AS agents (agent), LATERAL (
        SELECT * FROM all_audit_rows WHERE audit_names(agent_id, agent, is_v1) AND detail = about AND subject IS DISTINCT FROM about OFFSET 0
    ) AS skipped
    WHERE agent <> about
    UNION ALL SELECT * FROM all_audit_rows WHERE audit_names(agent_id, about, is_v1) AND subject IS DISTINCT FROM about
    UNION ALL SELECT own.* FROM all_audit_rows AS own, audit_group_of(own)
    WHERE audit_names(subject, about, is_v1) AND kind NOT IN ('page', 'expect', 'queue')
$$;

-- A partition takes the rows from when it opens until the next one does. Number 0 is `audit_v1`.
CREATE TABLE audit_partitions (
    number   integer PRIMARY KEY,
    opens_at timestamptz NOT NULL
);
INSERT INTO audit_partitions SELECT 0, '-infinity' WHERE EXISTS (TABLE audit_v1);

-- Adding a row to `audit_partitions` makes that partition of both tables, and deleting the row drops them.
-- This runs with the owner's rights, so workers need no right to change the schema.
--
-- A drop waits for all who use the trail, and new writers wait behind it. So it soon gives up,
-- and the row stays for a later try. Attaching a partition holds up nobody.
CREATE FUNCTION follow_audit_partitions() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms' AS $$
DECLARE
    -- In the order in which writers lock them.
    wholes text[] := ARRAY[format('%I.audit_rows', TG_TABLE_SCHEMA), format('%I.audit_groups', TG_TABLE_SCHEMA)];
    whole text;
BEGIN
    IF TG_OP = 'INSERT' THEN
        FOREACH whole IN ARRAY wholes LOOP
            EXECUTE format('CREATE TABLE %s_%s (LIKE %1$s INCLUDING DEFAULTS)', whole, NEW.number);
            EXECUTE format('ALTER TABLE %s ATTACH PARTITION %1$s_%s FOR VALUES IN (%2$s)', whole, NEW.number);
        END LOOP;
        RETURN NEW;
    ELSIF OLD.number = 0 THEN
        EXECUTE format('TRUNCATE %I.audit_v1', TG_TABLE_SCHEMA);
    ELSE
        FOREACH whole IN ARRAY wholes LOOP
            EXECUTE format('DROP TABLE %s_%s', whole, OLD.number);
        END LOOP;
    END IF;
    RETURN OLD;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION follow_audit_partitions FROM PUBLIC;
CREATE TRIGGER follow BEFORE INSERT OR DELETE ON audit_partitions FOR EACH ROW EXECUTE FUNCTION follow_audit_partitions();
INSERT INTO audit_partitions VALUES (1, now());
