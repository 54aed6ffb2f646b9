SELECT name, split_part(name, '.', 1) IN (TABLE wanted_lanes) AS "is_served!", host AS "owner?", problems AS "owner_problems?", trouble,
    extract(epoch FROM now() - greatest(coalesce(seen_at, asked_at), now() - interval '1 year'))::float8 AS "seconds_unattended!",
    unsent.messages AS "unsent!", parked.messages AS "parked!", parked.bytes AS "parked_bytes!", events.messages AS "waiting_events!",
    coalesce(extract(epoch FROM greatest(now() - least(unsent.since, parked.since, events.since), '0')), 0)::float8 AS "oldest_seconds!"
FROM lanes
    LEFT JOIN workers ON id = owner,
    LATERAL (
        SELECT coalesce(sum(count), 0) AS messages, min(queued_at) AS since
        FROM outbox WHERE lane = name AND position > sent AND count > 0
    ) AS unsent,
    LATERAL (
        SELECT count(*) AS messages, coalesce(sum(octet_length(message)), 0) AS bytes, min(parked_at) AS since
        FROM parked WHERE lane = name
    ) AS parked,
    LATERAL (SELECT count(*) AS messages, min(queued_at) AS since FROM waiting_events WHERE name = 'flows') AS events
ORDER BY name <> 'flows', name <> 'commands', split_part(name, '.', 1), length(name), name
