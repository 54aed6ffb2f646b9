SELECT DISTINCT flow_id FROM unnest($1::text[]) AS id, LATERAL (
    SELECT flow_id FROM runs WHERE closed_at IS NULL AND flow_id > id AND flow_id < id || chr(127)
) AS longer
WHERE substr(flow_id, length(id) + 1, 1) !~ '[[:alnum:]]'
