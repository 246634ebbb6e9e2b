-- One row for each table of the scenario, with what it takes to put its rows back.
SELECT
    c.oid::bigint AS oid,
    ARRAY[nspname::text, relname::text] AS path,
    c.oid::regclass::text AS label,
    relkind = 'r' AS stores_rows,
    pg_relation_size(c.oid) > 0 AS filled,
    array(SELECT attname::text FROM pg_attribute
          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
          ORDER BY attnum) AS columns,
    array(SELECT ARRAY['TRIGGER', tgname::text, tgenabled::text] FROM pg_trigger
          WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled IN ('O', 'A')
          UNION ALL
          SELECT ARRAY['RULE', rulename::text, ev_enabled::text] FROM pg_rewrite
          WHERE ev_class = c.oid AND ev_enabled IN ('O', 'A')) AS reactions,
    -- A cascade runs these even where it finds no row.
    EXISTS (SELECT FROM pg_trigger
            WHERE tgrelid = c.oid AND NOT tgisinternal AND tgtype & 1 = 0) AS reacts_to_statements,
    array(SELECT inhrelid::bigint FROM pg_inherits WHERE inhparent = c.oid) AS parts,
    coalesce(referrers, '{}') AS referrers
FROM pg_class c
JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN (SELECT confrelid, array_agg(conrelid::bigint) AS referrers
           FROM pg_constraint GROUP BY confrelid) keys ON confrelid = c.oid
WHERE relkind IN ('r', 'p') AND nspname = ANY (%(schemas)s) AND pg_has_role(relowner, 'USAGE')
ORDER BY c.oid
