-- Runs in the schema that the namespace names. Columns of type uuid that are called key, run, flow,
-- content, item, signature or fingerprint hold 128-bit hashes (src/message/identity.rs).
-- There are no foreign keys: cleanup deletes each table in chunks, at its own pace.

-- A row is visible if and only if the transaction that stamped its id on held messages committed.
CREATE TABLE verdicts (
    id        uuid PRIMARY KEY, -- UUIDv7 on this server's clock
    committed boolean NOT NULL
);

CREATE TABLE state (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    horizon  timestamptz NOT NULL DEFAULT now(), -- verdicts before it may have been pruned
    declared boolean NOT NULL DEFAULT false,     -- the queues have existed
    rules    jsonb NOT NULL DEFAULT '{}'         -- the settings of the worker that started last
);
INSERT INTO state DEFAULT VALUES;

-- A tick is a time that travels through the flows queue. All that was published before `passed`
-- has been admitted.
CREATE TABLE clock (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    sent       timestamptz NOT NULL DEFAULT now(),
    arrived    timestamptz NOT NULL DEFAULT now(),
    arrived_at timestamptz NOT NULL DEFAULT now(),
    passed     timestamptz NOT NULL DEFAULT now()
);
INSERT INTO clock DEFAULT VALUES;

-- A worker still holds a message that it received at `since`, so no later tick may pass.
CREATE TABLE lags (
    since timestamptz NOT NULL,
    until timestamptz NOT NULL
);

-- Which worker does the scheduled expiry, and when the next is due.
CREATE TABLE expiry (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_done  timestamptz NOT NULL DEFAULT now(),
    holder     uuid,
    held_until timestamptz NOT NULL DEFAULT now()
);
INSERT INTO expiry DEFAULT VALUES;

-- No index names a column that changes with every batch, so those updates stay within the page.
CREATE TABLE runs (
    key            uuid PRIMARY KEY,
    flow_id        text COLLATE "C" NOT NULL,
    run_id         text COLLATE "C" NOT NULL,
    token          uuid NOT NULL DEFAULT gen_random_uuid(),
    parent         uuid,
    parent_flow_id text,
    parent_run_id  text,
    expected       jsonb,
    tally          jsonb,
    keys           bigint NOT NULL DEFAULT 0,
    started_at     timestamptz NOT NULL DEFAULT now(),
    active_at      timestamptz NOT NULL DEFAULT now(),
    completed_at   timestamptz,
    forced         boolean NOT NULL DEFAULT false,
    stalled_at     timestamptz,
    closed_at      timestamptz,
    purged_at      timestamptz,
    cleanup        bigint,
    keys_deleted   bigint NOT NULL DEFAULT 0,
    rows_deleted   bigint NOT NULL DEFAULT 0,
    purge_error    text
) WITH (fillfactor = 70);
CREATE INDEX ON runs (started_at);
CREATE INDEX ON runs (flow_id, started_at);
CREATE INDEX ON runs (parent, closed_at) WHERE parent IS NOT NULL;
CREATE INDEX ON runs (cleanup, purged_at) WHERE cleanup IS NOT NULL;
CREATE INDEX runs_open ON runs (stalled_at) WHERE completed_at IS NULL AND closed_at IS NULL;
CREATE INDEX runs_unclosed ON runs (flow_id) WHERE closed_at IS NULL;
CREATE INDEX runs_to_purge ON runs (closed_at) WHERE closed_at IS NOT NULL AND purged_at IS NULL;
CREATE INDEX ON runs (purged_at) WHERE purged_at IS NOT NULL;

-- Rule 1. A slot's row holds its first item. Each later one has a row under a key made from itself.
CREATE TABLE slots (
    run  uuid NOT NULL,
    item uuid NOT NULL,
    slot bytea NOT NULL,
    PRIMARY KEY (run, slot)
);

-- Rule 2: what was last forwarded under each id.
CREATE TABLE memory (
    flow       uuid NOT NULL,
    content    uuid NOT NULL,
    item       uuid NOT NULL, -- its x-flowgate-id
    at         timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    id         bytea NOT NULL,
    PRIMARY KEY (flow, id)
);
CREATE INDEX ON memory (expires_at);

-- Forwarded records whose job failed. Rule 2 passes over the memory of them.
CREATE TABLE failures (
    item       uuid PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON failures (expires_at);

CREATE TABLE commands (
    id           text COLLATE "C" PRIMARY KEY,
    agent_id     text COLLATE "C" NOT NULL,
    command_type text COLLATE "C" NOT NULL,
    signature    uuid NOT NULL,
    fingerprint  uuid,
    status       text NOT NULL,
    admitted_at  timestamptz NOT NULL,
    updated_at   timestamptz NOT NULL
);
CREATE INDEX ON commands (admitted_at);
CREATE INDEX ON commands (agent_id, admitted_at);
CREATE INDEX ON commands (signature, admitted_at) WHERE status IN ('pending', 'sent');
CREATE INDEX ON commands (fingerprint) WHERE fingerprint IS NOT NULL;

CREATE TABLE audit (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at           timestamptz NOT NULL DEFAULT now(),
    run          uuid,
    item         uuid,             -- the x-flowgate-id of a record or page
    kind         text NOT NULL,
    outcome      text NOT NULL,
    reason       text NOT NULL,
    subject      text COLLATE "C", -- a record, page, job or command id
    flow_id      text,
    run_id       text,
    agent_id     text COLLATE "C",
    command_type text,
    detail       text
);
CREATE INDEX ON audit (run, id) WHERE run IS NOT NULL;
CREATE INDEX ON audit (subject, id) WHERE subject IS NOT NULL;
CREATE INDEX ON audit (agent_id, id) WHERE agent_id IS NOT NULL;
CREATE INDEX audit_incidents ON audit (id) WHERE kind = 'queue';

CREATE TABLE dead_letters (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at          timestamptz NOT NULL DEFAULT now(),
    reason      text NOT NULL,
    cause       text NOT NULL,
    detail      text NOT NULL,
    routing_key text NOT NULL,
    flow_id     text COLLATE "C",
    run_id      text COLLATE "C",
    admitted    boolean NOT NULL, -- it has passed the filter, so a replay forwards it as it is
    queue       text,             -- the only queue that a replay goes to
    fingerprint uuid NOT NULL,
    properties  bytea NOT NULL,   -- Envelope::pack in src/broker/envelope.rs
    body        bytea NOT NULL
);
CREATE INDEX ON dead_letters (fingerprint);
CREATE UNIQUE INDEX dead_letters_unroutable ON dead_letters (fingerprint) WHERE reason = 'unroutable';
CREATE INDEX ON dead_letters (flow_id, run_id);

-- A request to clean a run or a flow and, once it is done, its figures.
-- A row with no flow holds the figures of one scheduled expiry.
CREATE TABLE cleanups (
    id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event_id         uuid NOT NULL DEFAULT gen_random_uuid(),
    trigger          text NOT NULL,
    flow_id          text COLLATE "C",
    run_id           text COLLATE "C",
    run              uuid,
    abort            boolean NOT NULL DEFAULT false,
    requested_at     timestamptz NOT NULL DEFAULT now(),
    started_at       timestamptz,
    forget_after     bytea, -- how far the flow's memory has been deleted; null when none is left
    finished_at      timestamptz,
    runs             bigint NOT NULL DEFAULT 0,
    keys_deleted     bigint NOT NULL DEFAULT 0,
    rows_deleted     bigint NOT NULL DEFAULT 0,
    patterns_scanned bigint NOT NULL DEFAULT 0,
    patterns_empty   bigint NOT NULL DEFAULT 0,
    duration_ms      bigint NOT NULL DEFAULT 0,
    errors           text[] NOT NULL DEFAULT '{}'
);
CREATE UNIQUE INDEX cleanups_pending ON cleanups (run) WHERE finished_at IS NULL;
CREATE INDEX ON cleanups (flow_id, requested_at) WHERE run_id IS NULL;
CREATE INDEX ON cleanups (finished_at);

-- The runs that each cleanup in progress has yet to close or empty.
CREATE VIEW awaited AS
    SELECT c.id AS request, c.abort, r.*
    FROM cleanups c JOIN runs r ON r.key = c.run
    WHERE c.finished_at IS NULL AND c.started_at IS NOT NULL AND r.purged_at IS NULL
UNION ALL
    SELECT c.id, c.abort, r.*
    FROM cleanups c JOIN runs r ON r.flow_id = c.flow_id AND r.started_at <= c.started_at
    WHERE c.finished_at IS NULL AND c.run IS NULL AND r.purged_at IS NULL;

-- Running totals, so that statistics never read the audit trail. The dimension 'traffic' is by
-- minute, with the names 'flows' and 'commands'. 'flow', 'command_type' and 'agent' are by hour.
CREATE TABLE tallies (
    dimension       text NOT NULL,
    bucket          timestamptz NOT NULL,
    name            text COLLATE "C" NOT NULL,
    forwarded       bigint NOT NULL,
    duplicates      bigint NOT NULL,
    first_duplicate timestamptz,
    last_duplicate  timestamptz,
    PRIMARY KEY (dimension, bucket, name)
) WITH (fillfactor = 70);
CREATE INDEX ON tallies (bucket);
