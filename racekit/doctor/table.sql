-- A row for the table or, since each is vacuumed by itself, for each of its partitions.
SELECT
    c.oid::regclass::text AS name,
    relname,
    (CASE WHEN reltuples >= 0 THEN reltuples ELSE pg_stat_get_live_tuples(c.oid) END)::float AS rows,
    pg_stat_get_dead_tuples(c.oid) AS dead,
    pg_stat_get_tuples_inserted(c.oid) AS inserted,
    pg_stat_get_tuples_deleted(c.oid) AS deleted,
    -- A HOT update's old version is cleared by later reads of its page, with no vacuum.
    pg_stat_get_tuples_updated(c.oid) - pg_stat_get_tuples_hot_updated(c.oid)
        + pg_stat_get_tuples_deleted(c.oid) AS killed,
    coalesce(pg_relation_size(c.oid), 0) AS bytes,
    -- Only PostgreSQL 18 and later have this column.
    least(coalesce((to_jsonb(c) ->> 'relallfrozen')::float, 0) / greatest(relpages, 1), 1) AS frozen,
    (SELECT count(*) FROM pg_index WHERE indrelid = c.oid) AS indexes,
    (SELECT sum(avg_width) FROM pg_stats
     WHERE (schemaname, tablename) = (nspname, relname) AND NOT inherited)::float AS width,
    (SELECT json_object_agg(name, setting) FROM pg_settings WHERE name ~ 'vacuum|^track_counts') AS server,
    (SELECT coalesce(json_object_agg(option_name, option_value), '{}')
     FROM pg_options_to_table(reloptions)) AS own,
    -- The option keeps whichever spelling of a boolean it was given.
    coalesce((SELECT option_value::bool FROM pg_options_to_table(reloptions)
              WHERE option_name = 'autovacuum_enabled'), true) AS enabled
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'r'
  AND (c.oid = %(oid)s OR c.oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid::regclass)))
