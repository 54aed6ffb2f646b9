-- Delivery through an outbox. docs/architecture.md describes the protocol.

-- One worker owns a lane at a time. Its spell of ownership is a term.
CREATE TABLE lanes (
    name      text COLLATE "C" PRIMARY KEY,
    owner     uuid,                         -- null once the last owner has let go cleanly
    term      bigint NOT NULL DEFAULT 0,    -- random; every transaction of the owner checks it
    receipts  text,                         -- the owner's receipt queue
    witnesses text[] NOT NULL DEFAULT '{}', -- queues older than all that is unconfirmed
    trouble   text,                         -- why the receipts must not be trusted
    heir      uuid,                         -- a worker that has asked for the lane
    asked_at  timestamptz NOT NULL DEFAULT '-infinity',
    -- A batch takes its position with this row locked, so positions commit in order, without gaps.
    written   bigint NOT NULL DEFAULT 0,
    sent      bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);
INSERT INTO lanes (name) VALUES ('flows'), ('commands');

CREATE TABLE workers (
    id         uuid PRIMARY KEY,
    host       text NOT NULL,
    problems   text[] NOT NULL, -- what keeps it from being ready
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now()
);

-- What has been admitted and not yet confirmed by the broker, a batch to a row.
CREATE TABLE outbox (
    lane        text COLLATE "C" NOT NULL,
    position    bigint NOT NULL,
    queued_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    admitted_at timestamptz NOT NULL DEFAULT clock_timestamp(), -- expirations count from here
    is_events   boolean NOT NULL, -- sent only when every earlier batch is confirmed
    count       integer NOT NULL,
    messages    bytea NOT NULL,   -- src/outbox/entry.rs, src/ledger/packing.rs
    half        smallint NOT NULL DEFAULT floor(extract(epoch FROM now()) / 15) % 2, -- they take turns
    PRIMARY KEY (lane, position, half)
) PARTITION BY LIST (half);
-- Workers compress a large batch themselves.
ALTER TABLE outbox ALTER messages SET STORAGE EXTERNAL;
CREATE TABLE outbox_0 PARTITION OF outbox FOR VALUES IN (0);
CREATE TABLE outbox_1 PARTITION OF outbox FOR VALUES IN (1);

-- Vacuum frees nothing while an old snapshot is open anywhere in the database. So this truncates a half
-- that has grown and has nothing left to send. It waits for nobody, and runs with the owner's rights.
-- A reader whose snapshot is older then misses batches, but only those that have been sent.
SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true);
CREATE FUNCTION shrink_outbox() RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    half_table regclass;
    has_unsent boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'shrink_outbox must see the latest commits';
    END IF;
    FOREACH half_table IN ARRAY '{outbox_0,outbox_1}'::regclass[] LOOP
        CONTINUE WHEN pg_table_size(half_table) < 8 * 1024 * 1024;
        BEGIN
            EXECUTE format('LOCK TABLE %s NOWAIT', half_table);
            EXECUTE format('SELECT true FROM lanes JOIN %s ON lane = name AND position > sent LIMIT 1', half_table) INTO has_unsent;
            IF has_unsent IS NULL THEN
                EXECUTE format('TRUNCATE %s', half_table);
                RETURN;
            END IF;
            -- Leaving the block by an error gives the lock back at once.
            RAISE lock_not_available;
        EXCEPTION WHEN lock_not_available THEN
            CONTINUE;
        END;
    END LOOP;
END
$$;

-- Messages that a consumer's queue refused, and those that wait behind them.
CREATE TABLE parked (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    lane          text COLLATE "C" NOT NULL,
    key           text COLLATE "C" NOT NULL, -- the routing key, or the queue that a replay returns to
    run           uuid,
    parent        uuid,
    waits_for_run boolean NOT NULL,          -- an event behind its run's parked messages
    parked_at     timestamptz NOT NULL DEFAULT now(),
    admitted_at   timestamptz NOT NULL,
    expires_at    timestamptz,
    message       bytea NOT NULL             -- src/outbox/entry.rs
);
CREATE INDEX ON parked (lane, waits_for_run, key, id);
CREATE INDEX ON parked (run, id) WHERE run IS NOT NULL;
CREATE INDEX ON parked (parent, id) WHERE parent IS NOT NULL;
CREATE INDEX ON parked (expires_at) WHERE expires_at IS NOT NULL;

-- Batches that count as sent on the word of a receipt alone. They are kept for a day.
CREATE TABLE receipted (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    lane        text COLLATE "C" NOT NULL,
    term        bigint NOT NULL, -- in which they were sent
    settled_at  timestamptz NOT NULL DEFAULT now(),
    admitted_at timestamptz NOT NULL,
    is_events   boolean NOT NULL,
    count       integer NOT NULL,
    messages    bytea NOT NULL
);
ALTER TABLE receipted ALTER messages SET STORAGE EXTERNAL;

-- For each input queue, the batches that have committed and may not have been acknowledged.
CREATE TABLE unacknowledged (
    queue      text COLLATE "C" PRIMARY KEY,
    batches    jsonb NOT NULL,
    incomplete boolean NOT NULL -- earlier batches may be missing from the list
) WITH (fillfactor = 20);

-- Receipt and witness queues. Each is listed before it is declared, so none is left behind.
CREATE TABLE broker_queues (
    name        text COLLATE "C" PRIMARY KEY,
    receipts_of text COLLATE "C", -- a lane
    keep_until  timestamptz NOT NULL
);

-- The witnesses that the lanes share.
ALTER TABLE state
    ADD witnesses            text[] NOT NULL DEFAULT '{}',
    ADD witnesses_planted_at timestamptz NOT NULL DEFAULT '-infinity',
    ADD witnesses_checked_at timestamptz NOT NULL DEFAULT '-infinity';

-- One worker takes the flows queue in order, so a tick has passed as soon as it is admitted.
DROP TABLE lags;
ALTER TABLE clock DROP arrived, DROP arrived_at;

-- Version 1 may have left messages in its holding queues, which src/worker/lane/upgrade.rs moves
-- into the outbox. Renaming its table waits for its open transactions, and stops any new one.
ALTER TABLE verdicts RENAME TO held_stamps;
CREATE TABLE holding_queues (
    name    text COLLATE "C" PRIMARY KEY,
    lane    text COLLATE "C" NOT NULL,
    horizon timestamptz NOT NULL -- stamps before it may have been pruned
);
INSERT INTO holding_queues
    SELECT name, lane, horizon FROM state,
        (VALUES ('hold.flows', 'flows'), ('hold.commands', 'commands'), ('hold.returns', 'commands')) AS held (name, lane)
    WHERE declared;
INSERT INTO unacknowledged
    SELECT queue, '[]', true FROM state, unnest('{flows,commands,cleanup,dead}'::text[]) AS queue WHERE declared;
UPDATE state SET rules = rules #- '{cleanup,verdict_retention}';
ALTER TABLE state DROP horizon;
