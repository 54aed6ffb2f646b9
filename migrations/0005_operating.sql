-- Forgetting and erasing; what became of a replay; changes that go on in the background.

-- The next message with the row's content passes again.
ALTER TABLE slots ADD is_forgotten boolean NOT NULL DEFAULT false;
-- An erased slot stays under a hash of its name, so that its run does not count it twice.
ALTER TABLE runs ADD has_erased_slots boolean NOT NULL DEFAULT false;

ALTER TABLE dead_letters
    ADD parent    uuid, -- the run that its `parent_run` names
    ADD public_id text; -- its x-flowgate-id
ALTER TABLE parked ADD public_id text;

-- A replay sends a tick through `NS.dead`, behind whatever has come back.
INSERT INTO ticks VALUES ('dead letters', now(), now());

-- Replays and discards that were started on the dashboard. They are kept for a day.
CREATE TABLE changes (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    action     text NOT NULL,
    letter     bigint, -- if there is just one
    flow_id    text,
    run_id     text,
    total      bigint NOT NULL,
    done       bigint NOT NULL DEFAULT 0,
    outcomes   jsonb,  -- null until it has ended well
    error      text,
    updated_at timestamptz NOT NULL DEFAULT now()
);

-- The letters that a `LetterFilter` (src/ledger/letter_lists.rs) matches. `of_run` is the key of its run.
CREATE FUNCTION matching_letters(ids bigint[], filter jsonb, of_run uuid) RETURNS SETOF dead_letters LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family AS (
        SELECT of_run AS key, filter->>'flow' COLLATE "C" AS flow_id, filter->>'run' COLLATE "C" AS run_id
        UNION ALL SELECT runs.key, runs.flow_id, runs.run_id FROM runs JOIN family ON parent = family.key
    )
    SELECT * FROM dead_letters
    WHERE (cardinality(ids) = 0 OR id = ANY(ids))
        AND (filter->>'reason' IS NULL OR reason = filter->>'reason')
        AND (filter->>'cause' IS NULL OR cause = filter->>'cause')
        AND (filter->>'lane' IS NULL OR lane = filter->>'lane')
        AND (filter->>'since' IS NULL OR at >= (filter->>'since')::timestamptz)
        AND (filter->>'through' IS NULL OR id <= (filter->>'through')::bigint)
        AND CASE
            WHEN (filter->'unnamed')::boolean THEN flow_id IS NULL AND lane IS NULL AND routing_key NOT LIKE 'command.%'
                AND (of_run IS NULL OR at <@ (
                    SELECT tstzrange(started_at, greatest(started_at, coalesce(completed_at, closed_at, 'infinity')), '[]')
                    FROM runs WHERE key = of_run))
            WHEN (filter->'subflows')::boolean THEN (flow_id, run_id) IN (SELECT flow_id, run_id FROM family)
                OR parent IN (SELECT key FROM family)
            ELSE (filter->>'flow' IS NULL OR flow_id = filter->>'flow') AND (filter->>'run' IS NULL OR run_id = filter->>'run')
        END
$$;

-- Started requests, all of whose runs are closed and purged.
-- `OFFSET 0` makes each condition a look-up for one request, and not a join with all of them.
CREATE VIEW purged_cleanups AS
    SELECT id, forget_after FROM active_cleanups AS active
    WHERE NOT EXISTS (SELECT FROM awaited WHERE request = active.id OFFSET 0)
        AND NOT EXISTS (SELECT FROM runs WHERE cleanup = active.id AND purged_at IS NULL OFFSET 0);
