-- A slot that had been erased before ($2) now has one row where it had two.
UPDATE runs SET has_erased_slots = true, token = gen_random_uuid(), keys = keys - merged
FROM (
    SELECT run, count(*) FILTER (WHERE was_merged) AS merged
    FROM unnest($1::uuid[], $2::bool[]) AS erased (run, was_merged) GROUP BY run ORDER BY run
) AS by_run
WHERE key = run
