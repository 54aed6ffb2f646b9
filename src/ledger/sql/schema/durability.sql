SELECT current_setting('server_version_num')::int AS "version!",
    current_setting('fsync')::bool AS "fsync!",
    current_setting('full_page_writes')::bool AS "full_page_writes!",
    CASE
        WHEN current_setting('neon.timeline_id', true) IS NOT NULL THEN 'Neon'
        WHEN to_regproc('pg_catalog.aurora_version') IS NOT NULL OR to_regproc('public.aurora_version') IS NOT NULL THEN 'Aurora'
        WHEN EXISTS (SELECT FROM pg_settings WHERE name LIKE 'alloydb.%') THEN 'AlloyDB'
    END AS own_storage,
    current_setting('server_encoding') AS "encoding!",
    pg_is_in_recovery() AS "is_standby!",
    current_setting('default_transaction_read_only')::bool AS "is_read_only!",
    (SELECT count(*) FROM pg_stat_replication) AS "standbys!",
    current_setting('synchronous_standby_names') <> '' AS "synchronous!"
