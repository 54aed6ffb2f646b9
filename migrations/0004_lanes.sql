-- Lanes that the settings add. Each of a lane's partitions has a row in `lanes`, named LANE.NUMBER.

CREATE TABLE added_lanes (
    name     text COLLATE "C" PRIMARY KEY,
    settings jsonb NOT NULL,                          -- those of the worker that started last
    bindings jsonb NOT NULL DEFAULT '[]',             -- what flowgate has bound on the broker
    problem  text,                                    -- why the bindings are not as the settings say
    token    uuid NOT NULL DEFAULT gen_random_uuid()  -- a plain lane's marks in Redis carry it
);

ALTER TABLE lanes
    ADD kind       text NOT NULL DEFAULT 'flows',
    ADD retired_at timestamptz; -- when a change of `partitions` stopped its input
UPDATE lanes SET kind = 'commands' WHERE name = 'commands';

-- The lanes that the last worker to start, or any that runs, has in its settings.
CREATE VIEW wanted_lanes AS
    SELECT unnest('{flows,commands}'::text[]) COLLATE "C" AS name
    UNION SELECT jsonb_object_keys(rules->'lanes') FROM state
    UNION SELECT jsonb_object_keys(rules->'lanes') FROM workers WHERE seen_at > now() - interval '3 seconds';
CREATE VIEW served_lanes AS
    SELECT name, kind, retired_at FROM lanes WHERE split_part(name, '.', 1) = ANY(ARRAY(TABLE wanted_lanes));

CREATE OR REPLACE VIEW clock AS
    SELECT min(passed) AS passed FROM ticks JOIN served_lanes ON name = lane WHERE kind = 'flows';

-- Events of runs that have used several lanes. Each goes into the outbox of the lane `flows` once
-- those lanes have sent everything up to these positions.
CREATE TABLE waiting_events (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queued_at timestamptz NOT NULL DEFAULT now(),
    run       uuid,              -- null for an event about a whole flow
    parent    uuid,
    lanes     text[] NOT NULL,
    positions bigint[] NOT NULL,
    message   bytea NOT NULL     -- src/outbox/entry.rs
);
CREATE INDEX ON waiting_events (run, id);
CREATE INDEX ON waiting_events (parent, id) WHERE parent IS NOT NULL;

-- The plain lane that a message came through. `memory` holds such a lane's ids too.
ALTER TABLE dead_letters ADD lane text COLLATE "C";

-- Each lane and partition counts in rows of its own, so that none waits for another's commit.
-- The names of the dimension 'traffic' are lanes. Every dimension is now by minute.
ALTER TABLE tallies ADD lane text COLLATE "C" NOT NULL DEFAULT '', DROP CONSTRAINT tallies_pkey;
ALTER TABLE tallies ADD PRIMARY KEY (dimension, bucket, name, lane) WITH (fillfactor = 70);

-- A cleanup that waits for its run to complete may wait for days. These find the others without reading it.
ALTER TABLE runs ADD is_awaited boolean NOT NULL DEFAULT false; -- a request for this one run has started
UPDATE runs SET is_awaited = true
WHERE key IN (SELECT run FROM cleanups WHERE finished_at IS NULL AND started_at IS NOT NULL);
CREATE INDEX runs_released ON runs (key)
    WHERE is_awaited AND (completed_at IS NOT NULL OR expected IS NULL OR closed_at IS NOT NULL);
DROP INDEX runs_unclosed;
CREATE INDEX runs_unclosed ON runs (flow_id, (completed_at IS NULL AND expected IS NOT NULL)) WHERE closed_at IS NULL;
CREATE INDEX cleanups_unstarted ON cleanups (requested_at) WHERE finished_at IS NULL AND started_at IS NULL;
CREATE INDEX cleanups_unconditional ON cleanups (id) WHERE finished_at IS NULL AND (abort OR run IS NULL);

-- Started requests, less those that wait for their run to complete.
CREATE VIEW active_cleanups AS
    SELECT id, run, flow_id, abort, started_at, forget_after FROM cleanups
    WHERE finished_at IS NULL AND (abort OR run IS NULL) AND started_at IS NOT NULL
UNION ALL
    SELECT request.* FROM runs, LATERAL (
        SELECT id, run, flow_id, abort, started_at, forget_after FROM cleanups
        WHERE run = runs.key AND finished_at IS NULL AND NOT abort AND started_at IS NOT NULL OFFSET 0
    ) AS request
    WHERE is_awaited AND (completed_at IS NOT NULL OR expected IS NULL OR closed_at IS NOT NULL);

-- The open runs that a request may close, now or once enough time has passed.
CREATE VIEW closable_runs AS
    SELECT id AS request, abort, key, completed_at, expected, active_at, tally FROM active_cleanups AS request, LATERAL (
        SELECT * FROM runs WHERE key = request.run AND closed_at IS NULL
        UNION ALL
        SELECT * FROM runs
        WHERE request.run IS NULL AND flow_id = request.flow_id AND closed_at IS NULL AND started_at <= request.started_at
            AND (completed_at IS NULL AND expected IS NOT NULL) = ANY(ARRAY[false, abort])
        OFFSET 0
    ) AS run;
