-- A stretch is one row for slots that a batch filled under consecutive values of `seq`: see src/ledger/stretches.rs.
-- Their names have eleven bytes, and differ only in the last.
ALTER TABLE slots ADD following uuid[]; -- the items of the slots after the row's own

CREATE FUNCTION slot_after(slot bytea, steps integer) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN steps > 0 THEN set_byte(slot, 10, get_byte(slot, 10) + steps) ELSE slot END
$$;

-- The row that holds a slot has a name between this and the slot's own.
CREATE FUNCTION slot_stem(slot bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT substr(slot, 1, greatest(length(slot) - 1, 0))
$$;
