-- Routing keys, versions and changes back; endless flows; commands that never arrived.

-- A slot's `item` and a memory's `content` now include the routing key. `is_keyless` is true of what version 1
-- stored, which matches any key. Otherwise it is null, which takes no room.
ALTER TABLE slots
    ADD is_keyless boolean DEFAULT true,
    ADD revision   integer NOT NULL DEFAULT 0, -- how often the slot's content has been replaced
    ADD expires_at timestamptz,                -- set while the run is endless
    ADD version    text;
CREATE INDEX ON slots (expires_at) WHERE expires_at IS NOT NULL;
ALTER TABLE memory ADD is_keyless boolean DEFAULT true, ADD version text;
ALTER TABLE slots ALTER is_keyless DROP DEFAULT;
ALTER TABLE memory ALTER is_keyless DROP DEFAULT;

ALTER TABLE runs
    ADD has_keyless_slots boolean NOT NULL DEFAULT true,  -- version 1 began it
    ADD restarts          boolean NOT NULL DEFAULT false; -- its cleanup frees its name
ALTER TABLE runs ALTER has_keyless_slots SET DEFAULT false;

-- A slot that an id names now holds its latest content. Version 1 kept the first there, and each
-- later one in a row of its own. Where rule 2 remembers which is the latest, the two change places.
WITH latest AS (
    SELECT later.run, later.slot AS later_slot, later.item, first.slot, first.item AS first_item
    FROM slots AS later
        JOIN memory ON substr(uuid_send(memory.item), 5) = substr(uuid_send(later.item), 5)
        JOIN slots AS first ON first.run = later.run AND first.slot = memory.id
    WHERE substr(later.slot, 1, 1) = 'v'
), moved AS (
    UPDATE slots SET item = first_item, slot = 'v'::bytea || uuid_send(first_item)
    FROM latest WHERE slots.run = latest.run AND slots.slot = later_slot
)
UPDATE slots SET item = latest.item, revision = 1
FROM latest WHERE slots.run = latest.run AND slots.slot = latest.slot;

-- Idleness no longer closes or stalls a flow that has no run id.
UPDATE runs SET restarts = true
WHERE run_id = 'default' AND cleanup IN (SELECT id FROM cleanups WHERE trigger = 'expired');
DELETE FROM runs WHERE restarts AND cleanup IN (SELECT id FROM cleanups WHERE finished_at IS NOT NULL);
UPDATE runs SET stalled_at = NULL WHERE run_id = 'default' AND expected IS NULL;

ALTER TABLE commands
    ADD delivery   text,        -- 'failed', then 'repeated' once it is sent again
    ADD expires_at timestamptz, -- by its `expiration`
    ADD deadline   timestamptz; -- by `commands.timeout`, until it ends
CREATE INDEX ON commands (deadline) WHERE deadline IS NOT NULL;

-- A tick is a time that travels through a lane's input queue. All that was published to that queue
-- before `passed` has been admitted.
CREATE TABLE ticks (
    lane   text COLLATE "C" PRIMARY KEY,
    sent   timestamptz NOT NULL,
    passed timestamptz NOT NULL
) WITH (fillfactor = 20);
INSERT INTO ticks SELECT lane, passed, passed FROM clock, unnest('{flows,commands}'::text[]) AS lane;
DROP TABLE clock;
CREATE VIEW clock AS SELECT min(passed) AS passed FROM ticks WHERE lane <> 'commands';

ALTER TABLE workers ADD rules jsonb NOT NULL DEFAULT '{}';
