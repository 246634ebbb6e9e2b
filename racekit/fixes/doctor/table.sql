-- One table, with its partitions, and the autovacuum settings that apply to it.
WITH parts AS (
    SELECT c.* FROM pg_class c
    WHERE relkind = 'r'
      AND (c.oid = %(oid)s OR c.oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid::regclass)))
),
own AS (
    SELECT option_name AS name, option_value AS value
    FROM pg_options_to_table((SELECT reloptions FROM parts ORDER BY relpages DESC LIMIT 1))
)
SELECT
    coalesce(sum(CASE WHEN reltuples >= 0 THEN reltuples ELSE n_live_tup END), 0)::float AS rows,
    coalesce(sum(n_dead_tup), 0)::float AS dead,
    coalesce(sum(n_tup_ins), 0)::float AS inserted,
    -- A HOT update's old version is cleared by later reads of its page, with no vacuum.
    coalesce(sum(n_tup_upd - n_tup_hot_upd + n_tup_del), 0)::float AS killed,
    coalesce(sum(pg_relation_size(parts.oid)), 0)::float AS bytes,
    (SELECT count(*) FROM pg_index WHERE indrelid = %(oid)s) AS indexes,
    (SELECT sum(avg_width) FROM pg_stats s JOIN pg_class c ON c.oid = %(oid)s
     WHERE tablename = c.relname AND schemaname::text = (
         SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace))::float AS width,
    (SELECT json_object_agg(name, setting) FROM pg_settings WHERE name ~ 'vacuum|^track_counts') AS server,
    (SELECT coalesce(json_object_agg(name, value), '{}') FROM own) AS own
FROM parts JOIN pg_stat_all_tables ON relid = parts.oid
