INSERT INTO added_lanes (name, settings) VALUES ($1, $2)
ON CONFLICT (name) DO UPDATE SET settings = excluded.settings
WHERE added_lanes.settings->'kind' = excluded.settings->'kind'
