INSERT INTO waiting_events (run, parent, message, lanes, positions)
SELECT run, parent, message, coalesce(unsent.lanes, '{}'), coalesce(unsent.positions, '{}')
FROM unnest($1::uuid[], $2::uuid[], $3::text[], $4::bytea[]) WITH ORDINALITY AS new (run, parent, names, message, number),
    LATERAL (
        SELECT array_agg(name) AS lanes, array_agg(written) AS positions
        FROM lanes WHERE name = ANY(string_to_array(names, ' ')) AND sent < written
    ) AS unsent
ORDER BY number
