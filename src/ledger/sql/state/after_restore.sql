WITH run_tokens AS (
    UPDATE runs SET token = gen_random_uuid() WHERE closed_at IS NULL
), lane_tokens AS (
    UPDATE added_lanes SET token = gen_random_uuid()
), batches AS (
    DELETE FROM unacknowledged
)
UPDATE holding_queues SET horizon = now()
