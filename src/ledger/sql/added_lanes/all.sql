SELECT name, settings AS "settings: _", bindings AS "bindings: _", problem,
    name IN (TABLE wanted_lanes) AS "is_served!"
FROM added_lanes
ORDER BY name
