-- The index starts with the flow, so this steps from one flow to the next.
WITH RECURSIVE flows (flow) AS (
    (SELECT flow FROM memory ORDER BY flow LIMIT 1)
    UNION ALL
    SELECT (SELECT flow FROM memory WHERE flow > flows.flow ORDER BY flow LIMIT 1) FROM flows WHERE flow IS NOT NULL
)
DELETE FROM memory WHERE ctid = ANY(ARRAY(
    SELECT found.ctid FROM flows, LATERAL (SELECT ctid FROM memory WHERE flow = flows.flow AND id = ANY($1) OFFSET 0) AS found
))
